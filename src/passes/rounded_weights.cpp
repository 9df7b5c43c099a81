#include "passes/rounded_weights.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <mutex>
#include <utility>

#include "graph/streamed_constants.h"

namespace dmlx {
namespace {

// The loops over a block are plain, and in integers where they can be, so that compilers vectorise
// them for any processor.
using Block = std::array<float, kRoundedBlock>;

// Below this the reciprocal of a scale would overflow, so the block counts as zeros.
constexpr float kLeastPeak = 1e-33F;

// For a value of at most 2^22, the last bits of this sum are the nearest integer.
int32_t nearest(float x) {
  return static_cast<int32_t>(std::bit_cast<uint32_t>(x + 0x1.8p23F) - 0x4b400000);
}

// The element that is farthest from 0, or one that is not finite.
float peak_of(const Block& block) {
  uint32_t largest = 0;  // the size's bits, and then the sign
  for (const float x : block) largest = std::max(largest, std::rotl(std::bit_cast<uint32_t>(x), 1));
  return std::bit_cast<float>(std::rotr(largest, 1));
}

// With so few levels it pays to clip the peak a little, or to leave room above it. Each candidate
// gives levels l, for which the best scale is (x . l) / (l . l), and the squared error is less
// than x . x by (x . l)^2 / (l . l). These sums weigh an element by 0.4 plus its share of the peak,
// since a model depends most on its large weights. The peak gets the side that has 8 levels.
float four_bit_scale(const Block& block, float peak) {
  constexpr int kOne = 1 << 12;  // no sum then passes 2^31
  const float factor = -kOne / peak;
  std::array<int16_t, kRoundedBlock> values;
  std::array<int16_t, kRoundedBlock> weights;
  for (int64_t i = 0; i < kRoundedBlock; ++i) {
    values[i] = static_cast<int16_t>(nearest(block[i] * factor));
  }
  for (int64_t i = 0; i < kRoundedBlock; ++i) {
    const int16_t size = std::max(values[i], static_cast<int16_t>(-values[i]));
    weights[i] = static_cast<int16_t>((size >> 2) + kOne / 10);
  }
  float best_gain = 0;
  float best_scale = 0;
  // The peak's level, from 7 to 8.7, in units of 2^-11.
  for (const int16_t reach : std::array<int16_t, 6>{14336, 15155, 15770, 16384, 16998, 17818}) {
    int32_t products = 0;
    int32_t squares = 0;
    for (int64_t i = 0; i < kRoundedBlock; ++i) {
      const auto fine = static_cast<int16_t>(static_cast<int16_t>(values[i] * reach >> 16) + 64);
      const auto level =
          std::min<int16_t>(std::max<int16_t>(static_cast<int16_t>(fine >> 7), -8), 7);
      const auto weighted = static_cast<int16_t>(weights[i] * level);
      products += weighted * values[i];
      squares += weighted * level;
    }
    const float scale = static_cast<float>(products) / static_cast<float>(squares);
    const float gain = scale * static_cast<float>(products);
    best_scale = gain > best_gain ? scale : best_scale;
    best_gain = std::max(gain, best_gain);
  }
  return best_scale / factor;
}

// Both constants share it, so that each block's scale is searched for once.
class Rounder {
 public:
  Rounder(ConstantPtr values, const WeightMatrix& matrix, int bits, std::string subject)
      : values_(std::move(values)), matrix_(matrix), bits_(bits), subject_(std::move(subject)) {}

  int bits() const { return bits_; }
  int64_t depth() const { return matrix_.depth; }
  int64_t blocks() const { return ceil_div(depth(), kRoundedBlock); }
  bool reads_parts() const { return matrix_.by_columns && values_->source()->reads_parts(); }

  // What `round` reads.
  std::shared_ptr<ByteSource> open() {
    std::call_once(allocated_, [&] { scales_ = Scales(matrix_.columns * blocks()); });
    if (matrix_.by_columns) return values_->in_parts();
    return Constant(values_->size(), {}, [&] { return values_->load(); }).in_parts();
  }

  void write_levels(ByteSource& source, int64_t first, int64_t count, std::byte* to) {
    for_each_block(source, first, count, [&](int64_t index, const Block& block, int64_t size) {
      if (scales_[index].load(std::memory_order_relaxed) == kUnknown) search(index, block);
      const float scale = scale_at(index);
      const float factor = scale == 0 ? 0 : 1 / scale;
      const auto high = static_cast<int16_t>((1 << (bits_ - 1)) - 1);
      const auto low = static_cast<int16_t>(-high - 1);
      std::array<int8_t, kRoundedBlock> levels;
      for (int64_t i = 0; i < kRoundedBlock; ++i) {
        const auto level = static_cast<int16_t>(nearest(block[i] * factor));
        levels[i] = static_cast<int8_t>(std::min(std::max(level, low), high));
      }
      std::memcpy(std::exchange(to, to + size), levels.data(), size);
    });
  }

  bool knows_scales(int64_t first, int64_t count) const {
    return std::ranges::none_of(std::span(scales_).subspan(first * blocks(), count * blocks()),
                                [](const auto& scale) { return scale == kUnknown; });
  }

  void write_scales(ByteSource& source, int64_t first, int64_t count, std::byte* to) {
    if (!knows_scales(first, count)) {
      for_each_block(source, first, count,
                     [&](int64_t index, const Block& block, int64_t) { search(index, block); });
    }
    auto* scales = reinterpret_cast<float*>(to);
    for (int64_t i = 0; i < count * blocks(); ++i) scales[i] = scale_at(first * blocks() + i);
  }

 private:
  // The upper halves of floats. A scale of zero is negative.
  using Scales = std::vector<std::atomic<uint16_t>>;
  static constexpr uint16_t kUnknown = 0;

  float scale_at(int64_t index) const {
    return std::bit_cast<float>(uint32_t{scales_[index].load(std::memory_order_relaxed)} << 16);
  }

  void search(int64_t index, const Block& block) {
    const float peak = peak_of(block);
    require(std::isfinite(peak), ErrorKind::Value,
            "{} cannot be rounded to {} bits, as not all its values are finite", subject_, bits_);
    auto scale = std::bit_cast<uint32_t>(-0.F);
    if (std::abs(peak) > kLeastPeak) {
      // An 8-bit scale rounds up, so that nothing is clipped.
      scale = bits_ == 4 ? std::bit_cast<uint32_t>(four_bit_scale(block, peak)) + 0x8000
                         : std::bit_cast<uint32_t>(std::abs(peak) / 127) + 0xffff;
    }
    scales_[index].store(static_cast<uint16_t>(scale >> 16), std::memory_order_relaxed);
  }

  template <class Visit>
  void for_each_block(ByteSource& source, int64_t first, int64_t count, const Visit& visit) const {
    const int64_t row_stride = matrix_.by_columns ? 1 : matrix_.columns;
    const int64_t column_stride = matrix_.by_columns ? depth() : 1;
    const int64_t span = (count - 1) * column_stride + (depth() - 1) * row_stride + 1;
    const ConstBytes bytes = source.read(4 * first * column_stride, 4 * span);
    int64_t index = first * blocks();
    for (int64_t column = 0; column < count; ++column) {
      const float* values = reinterpret_cast<const float*>(bytes.get()) + column * column_stride;
      for (int64_t start = 0; start < depth(); start += kRoundedBlock) {
        const int64_t size = std::min(kRoundedBlock, depth() - start);
        Block block;
        if (row_stride == 1 && size == kRoundedBlock) {
          std::memcpy(&block, values + start, sizeof block);
        } else {
          block = {};
          for (int64_t i = 0; i < size; ++i) block[i] = values[(start + i) * row_stride];
        }
        visit(index++, block, size);
      }
    }
  }

  ConstantPtr values_;
  WeightMatrix matrix_;
  int bits_;
  std::string subject_;
  std::once_flag allocated_;
  Scales scales_;
};

class RoundedBytes final : public UnitSource {
 public:
  using Write = void (Rounder::*)(ByteSource&, int64_t, int64_t, std::byte*);

  RoundedBytes(const std::shared_ptr<Rounder>& rounder, Write write, int64_t column_bytes)
      : UnitSource(column_bytes, 4 * rounder->depth()), rounder_(rounder), write_(write) {}

  bool reads_parts() const override { return rounder_->reads_parts(); }
  int value_bits() const override { return rounder_->bits(); }

 private:
  Maker maker() override {
    return [this, source = rounder_->open()](int64_t first, int64_t count, std::byte* to) {
      ((*rounder_).*write_)(*source, first, count, to);
    };
  }

  std::shared_ptr<Rounder> rounder_;
  Write write_;
};

}  // namespace

RoundedWeights round_weights(ConstantPtr values, const WeightMatrix& matrix, int bits,
                             std::string subject) {
  const Fingerprint name =
      values->fingerprint().with(bits).with(matrix.depth).with(int64_t{matrix.by_columns});
  const auto rounder =
      std::make_shared<Rounder>(std::move(values), matrix, bits, std::move(subject));
  const auto constant = [&](std::string_view part, RoundedBytes::Write write, int64_t bytes) {
    return std::make_shared<Constant>(matrix.columns * bytes, name.with(part),
                                      std::make_shared<RoundedBytes>(rounder, write, bytes));
  };
  return {constant("levels", &Rounder::write_levels, matrix.depth),
          constant("scales", &Rounder::write_scales, 4 * rounder->blocks())};
}

}  // namespace dmlx
