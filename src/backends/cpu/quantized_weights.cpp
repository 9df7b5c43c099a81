#include "backends/cpu/quantized_weights.h"

#include <cstring>

namespace dmlx::cpu {
namespace {

template <class T>
struct Table {
  const T* first;
  Strides2 strides;

  Table(const std::byte* data, const View& view)
      : first(reinterpret_cast<const T*>(data)), strides{view.strides[0], view.strides[1]} {}

  T at(int64_t row, int64_t column) const {
    return first[row * strides.row + column * strides.column];
  }

  template <class Test>
  bool all_of(const View& view, const Test& test) const {
    const bool by_rows = std::abs(strides.column) <= std::abs(strides.row);
    for (int64_t i = 0; i < view.shape[by_rows ? 0 : 1]; ++i) {
      for (int64_t j = 0; j < view.shape[by_rows ? 1 : 0]; ++j) {
        if (!test(by_rows ? at(i, j) : at(j, i))) return false;
      }
    }
    return true;
  }
};

}  // namespace

QuantizedWeights::QuantizedWeights(Builder& builder, const Step& step)
    : panel_(builder.kernels().panel),
      group_(round_up(std::min(step.attributes.window[0], step.operands[1].shape[0]),
                      kQuantizedGranule)),
      groups_(step.operands[2].shape[0]),
      has_sums_(is_integer(step.operands[0].dtype)) {
  const Fingerprint name = Fingerprint()
                               .with("quantized")
                               .with(group_)
                               .with(int64_t{has_sums_})
                               .with(builder.fingerprint(step.operands[2]))
                               .with(builder.fingerprint(step.operands[3]));
  const auto make = [&](const std::byte* levels) { return pack(builder, step, levels); };
  data_ = builder.packed(step.operands[1], name, make)->data.get();
  std::memcpy(&format_, data_, sizeof format_);
}

int64_t QuantizedWeights::group_bytes() const {
  return line_bytes() * ((format_.shares_zero ? 1 : 2) + group_ / (format_.has_nibbles ? 8 : 4));
}

// The format and a line of the shared zero point come first.
int64_t QuantizedWeights::offset(int64_t column) const {
  const int64_t panel_bytes = groups_ * group_bytes() + (has_sums_ ? line_bytes() : 0);
  return kHostAlignment + line_bytes() + column / panel_ * panel_bytes;
}

QuantizedPanel QuantizedWeights::panel(int64_t column) const {
  const auto* zeros = reinterpret_cast<const float*>(data_ + kHostAlignment);
  return {data_ + offset(column), group_, group_bytes(), format_.has_nibbles,
          format_.shares_zero ? zeros : nullptr};
}

const int32_t* QuantizedWeights::column_sums(int64_t column) const {
  if (!has_sums_) return nullptr;
  return reinterpret_cast<const int32_t*>(data_ + offset(column) + groups_ * group_bytes());
}

Weight QuantizedWeights::pack(Builder& builder, const Step& step, const std::byte* level_bytes) {
  const View& view = step.operands[1];
  const ConstBytes scale_bytes = builder.values(step.operands[2]);
  const ConstBytes zero_bytes = builder.values(step.operands[3]);
  const Table<uint8_t> levels(level_bytes, view);
  const Table<float> scales(scale_bytes.get(), step.operands[2]);
  const Table<float> zeros(zero_bytes.get(), step.operands[3]);
  const int64_t depth = view.shape[0];
  const int64_t columns = view.shape[1];

  // The kernels take unsigned levels, so signed ones are raised, and their zero points with them.
  const bool is_signed = view.dtype == DType::Int8;
  const auto fits_nibble = [&](uint8_t x) {
    return static_cast<uint8_t>(x + (is_signed ? 8 : 0)) < 16;
  };
  format_.has_nibbles = !has_sums_ && levels.all_of(view, fits_nibble);
  format_.shares_zero =
      zeros.all_of(step.operands[3], [&](float x) { return x == zeros.at(0, 0); });
  const int rise = !is_signed ? 0 : format_.has_nibbles ? 8 : 128;
  const auto zero_at = [&](int64_t group, int64_t column) {
    return zeros.at(group, column) + static_cast<float>(rise);
  };

  const int64_t bytes = offset(round_up(columns, panel_));
  const Bytes packed = allocate_pages(bytes);
  std::memset(packed.get(), 0, bytes);
  std::memcpy(packed.get(), &format_, sizeof format_);
  std::fill_n(reinterpret_cast<float*>(packed.get() + kHostAlignment), panel_, zero_at(0, 0));

  const int line_shift = format_.has_nibbles ? 3 : 2;
  const auto pack_column = [&](std::byte* word, int64_t column) {
    uint32_t sum = 0;
    for (int64_t group = 0; group < groups_; ++group, word += group_bytes()) {
      auto* header = reinterpret_cast<float*>(word);
      header[0] = scales.at(group, column);
      if (!format_.shares_zero) header[panel_] = zero_at(group, column);
      auto* lines = reinterpret_cast<uint8_t*>(header + (format_.shares_zero ? 1 : 2) * panel_);
      const int64_t rows = std::min(group_, depth - group * group_);
      for (int64_t row = 0; row < rows; ++row) {
        const auto level = static_cast<uint8_t>(levels.at(group * group_ + row, column) + rise);
        const int shift = format_.has_nibbles ? static_cast<int>(row & 4) : 0;
        lines[(row >> line_shift) * line_bytes() + (row & 3)] |= level << shift;
        sum += level;
      }
    }
    if (!has_sums_) return;
    sum -= static_cast<uint32_t>(depth * static_cast<int64_t>(zero_at(0, column)));
    std::memcpy(word, &sum, sizeof sum);
  };
  builder.packing_frame(nullptr, 0)
      .parallel_ranges(
          ceil_div(columns, panel_), depth * panel_, [&](int64_t begin, int64_t end, std::byte*) {
            for (int64_t column = begin * panel_; column < std::min(columns, end * panel_);
                 ++column) {
              pack_column(packed.get() + offset(column) + 4 * (column % panel_), column);
            }
          });
  return {packed, bytes};
}

}  // namespace dmlx::cpu
