#include "backends/vulkan/lowering/pitched_rows.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

#include "graph/streamed_constants.h"

namespace dmlx::vulkan {
namespace {

using Offsets = std::span<const int64_t>;

// The offset of each element of the axes from `first` to before `last`, in row-major order.
std::vector<int64_t> offsets_over(const View& view, size_t first, size_t last) {
  std::vector<int64_t> offsets = {0};
  for (size_t axis = first; axis < last; ++axis) {
    std::vector<int64_t> finer;
    finer.reserve(offsets.size() * view.shape[axis]);
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < view.shape[axis]; ++i)
        finer.push_back(offset + i * view.strides[axis]);
    }
    offsets = std::move(finer);
  }
  return offsets;
}

// A square of elements in vectors of 16 bytes, which every processor has.
template <class Item>
struct Square {
  static constexpr int64_t kSide = 16 / sizeof(Item);
  using Line [[gnu::vector_size(16)]] = Item;

  template <int kFirst, int... kLanes>
  static Line interleave(Line a, Line b, std::integer_sequence<int, kLanes...> /*lanes*/) {
    return __builtin_shufflevector(a, b, (kFirst + kLanes / 2 + kLanes % 2 * kSide)...);
  }

  // Each round of interleaving rotates the bits of an element's (row, column) index by one place.
  static void copy_transposed(Item* to, int64_t pitch, const Item* from, const int64_t* columns) {
    constexpr auto kLanes = std::make_integer_sequence<int, kSide>();
    Line lines[kSide];
#pragma GCC unroll 16
    for (int64_t i = 0; i < kSide; ++i) std::memcpy(&lines[i], from + columns[i], 16);
#pragma GCC unroll 4
    for (int64_t round = 1; round < kSide; round *= 2) {
      Line next[kSide];
#pragma GCC unroll 8
      for (int64_t i = 0; i < kSide / 2; ++i) {
        next[2 * i] = interleave<0>(lines[i], lines[i + kSide / 2], kLanes);
        next[2 * i + 1] = interleave<kSide / 2>(lines[i], lines[i + kSide / 2], kLanes);
      }
#pragma GCC unroll 16
      for (int64_t i = 0; i < kSide; ++i) lines[i] = next[i];
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < kSide; ++i) std::memcpy(to + i * pitch, &lines[i], 16);
  }
};

// Several rows at a time, so that a transposed source is read in whole cache lines.
template <class Item>
void copy_rows(std::byte* destination, const std::byte* source, Offsets rows, Offsets columns,
               int64_t pitch) {
  constexpr int64_t kBlock = 64 / sizeof(Item);
  constexpr int64_t kSide = Square<Item>::kSide;
  const auto* from = reinterpret_cast<const Item*>(source);
  for (int64_t first = 0; first < std::ssize(rows); first += kBlock) {
    const Offsets block = rows.subspan(first, std::min(kBlock, std::ssize(rows) - first));
    Item* to = reinterpret_cast<Item*>(destination) + first * pitch;
    const auto has_gap = [](int64_t row, int64_t next) { return next != row + 1; };
    const bool are_neighbours = std::ranges::adjacent_find(block, has_gap) == block.end();
    const int64_t height = are_neighbours ? std::ssize(block) / kSide * kSide : 0;
    const int64_t width = height > 0 ? std::ssize(columns) / kSide * kSide : 0;
    for (int64_t column = 0; column < width; column += kSide) {
      for (int64_t row = 0; row < height; row += kSide) {
        Square<Item>::copy_transposed(to + row * pitch + column, pitch, from + block[row],
                                      &columns[column]);
      }
    }
    for (int64_t row = 0; row < std::ssize(block); ++row, to += pitch) {
      for (int64_t column = row < height ? width : 0; column < std::ssize(columns); ++column) {
        to[column] = from[block[row] + columns[column]];
      }
      std::fill(to + columns.size(), to + pitch, Item{});
    }
  }
}

class PitchedBytes final : public UnitSource {
 public:
  PitchedBytes(ConstantPtr constant, View view, size_t split, int64_t pitch)
      : UnitSource(pitch * item_size(view.dtype), pitch * item_size(view.dtype)),
        constant_(std::move(constant)),
        view_(std::move(view)),
        split_(split),
        pitch_(pitch) {}

  bool reads_parts() const override { return false; }

 private:
  Maker maker() override {
    const int64_t item = item_size(view_.dtype);
    const auto copy = item == 1   ? copy_rows<uint8_t>
                      : item == 2 ? copy_rows<uint16_t>
                      : item == 4 ? copy_rows<uint32_t>
                                  : copy_rows<uint64_t>;
    return [this, item, copy, values = constant_->load(), rows = offsets_over(view_, 0, split_),
            columns = offsets_over(view_, split_, view_.shape.size())](int64_t first, int64_t count,
                                                                       std::byte* to) {
      copy(to, values.get() + view_.offset * item, Offsets(rows).subspan(first, count), columns,
           pitch_);
    };
  }

  ConstantPtr constant_;
  View view_;
  size_t split_;
  int64_t pitch_;
};

}  // namespace

ConstantPtr pitched_rows(ConstantPtr constant, const View& view, size_t split, int64_t pitch) {
  const int64_t rows = element_count(Shape(view.shape.begin(), view.shape.begin() + split));
  const Fingerprint name = view_fingerprint(*constant, view).with(rows).with(pitch);
  return std::make_shared<Constant>(
      rows * pitch * item_size(view.dtype), name,
      std::make_shared<PitchedBytes>(std::move(constant), view, split, pitch));
}

}  // namespace dmlx::vulkan
