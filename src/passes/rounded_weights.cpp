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

using Floats = float __attribute__((vector_size(16)));
using Integers = int32_t __attribute__((vector_size(16)));
using Block = std::array<Floats, kRoundedBlock / 4>;

// Below this the reciprocal of a scale would overflow, so the block counts as zeros.
constexpr float kLeastPeak = 1e-35F;

float total(Floats x) { return (x[0] + x[1]) + (x[2] + x[3]); }

// The nearest levels from -`half` to `half` - 1.
Floats levels_of(Floats x, float factor, float half) {
  const Floats low = Floats{} - half;
  const Floats high = Floats{} + (half - 1);
  x *= factor;
  x = x < high ? x : high;
  x = x > low ? x : low;
  return (x + 0x1.8p23F) - 0x1.8p23F;
}

// The element that is farthest from 0, or one that is not finite.
float peak_of(const Block& block) {
  Floats high = {};
  Floats low = {};
  Floats poison = {};
  for (const Floats x : block) {
    high = high > x ? high : x;
    low = low < x ? low : x;
    poison += x * 0;
  }
  const float most = std::max(std::max(high[0], high[1]), std::max(high[2], high[3]));
  const float least = std::min(std::min(low[0], low[1]), std::min(low[2], low[3]));
  return (most > -least ? most : least) + total(poison);
}

// With so few levels it pays to clip the peak a little, or to leave room above it. Each candidate
// gives levels l, for which the best scale is (x . l) / (l . l), and the squared error is less
// than x . x by (x . l)^2 / (l . l). The scale's sign puts the peak on the side that has 8 levels.
float four_bit_scale(Block block, float peak) {
  const float inverse = 1 / peak;
  for (Floats& x : block) x *= inverse;
  float best_gain = 0;
  float best_scale = 0;
  for (const float peak_level : {-7.F, -7.4F, -7.7F, -8.F, -8.3F, -8.7F}) {
    Floats products = {};
    Floats squares = {};
    for (const Floats x : block) {
      const Floats levels = levels_of(x, peak_level, 8);
      products += x * levels;
      squares += levels * levels;
    }
    const float scale = total(products) / total(squares);
    const float gain = scale * total(products);
    best_scale = gain > best_gain ? scale : best_scale;
    best_gain = std::max(gain, best_gain);
  }
  return best_scale * peak;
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
      std::array<int32_t, kRoundedBlock> wide;
      for (size_t i = 0; i < block.size(); ++i) {
        const Floats levels = levels_of(block[i], factor, bits_ == 4 ? 8 : 128);
        const Integers whole = __builtin_convertvector(levels, Integers);
        std::memcpy(&wide[4 * i], &whole, sizeof whole);
      }
      std::byte* out = std::exchange(to, to + size);
      for (int64_t i = 0; i < size; ++i) out[i] = static_cast<std::byte>(wide[i]);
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
          std::array<float, kRoundedBlock> picked = {};
          for (int64_t i = 0; i < size; ++i) picked[i] = values[(start + i) * row_stride];
          std::memcpy(&block, &picked, sizeof block);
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
