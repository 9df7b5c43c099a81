#include "backends/cpu/integer_operands.h"

#include <cstring>

namespace dmlx::cpu {

Activations::Activations(Builder& builder, const Step& step)
    : data_(builder.place(step.operands[0])),
      zero_(builder.place(step.operands[2])),
      takes_signed_(builder.engine().integer.takes_signed),
      flips_((step.operands[0].dtype == DType::Int8) != takes_signed_) {}

int32_t Activations::flipped_zero(const Frame& frame) const {
  const int32_t bits = stored_zero(frame) ^ (flips_ ? 0x80 : 0);
  return takes_signed_ && bits > 127 ? bits - 256 : bits;
}

std::array<int64_t, 4> filter_strides(const Step& step) {
  const Strides& given = step.operands[1].strides;
  return step.op == Op::IntegerMatMul ? std::array<int64_t, 4>{given[1], given[0], 0, 0}
                                      : std::array{given[0], given[1], given[2], given[3]};
}

std::byte sign_flip(const Step& step) {
  return std::byte(step.operands[1].dtype == DType::UInt8 ? 0x80 : 0);
}

SignedWeights::SignedWeights(Builder& builder, const Step& step, const std::byte* levels)
    : levels_(levels), strides_(filter_strides(step)), flip_(sign_flip(step)) {
  const View& view = step.operands[3];
  const ConstBytes zeros = builder.values(view);
  for (int64_t i = 0; i < view.shape[0]; ++i) {
    zeros_.push_back(as_signed(zeros.get()[i * view.strides[0]]));
  }
}

bool SignedWeights::has_zeros() const {
  return std::ranges::any_of(zeros_, [](int8_t zero) { return zero != 0; });
}

IntegerWeights::IntegerWeights(Builder& builder, const Step& step, const Fingerprint& layout,
                               int64_t bytes, const Pack& pack) {
  const int64_t columns = step.operands[3].shape[0];
  // A vector may be read from any column on. The word before the weights says if there are zeros.
  const int64_t line = round_up(columns + builder.kernels().lanes, kHostAlignment / 4);
  const auto make = [&](const std::byte* levels) {
    const SignedWeights weights(builder, step, levels);
    const int64_t size = 8 * line + bytes;
    const Bytes packed = allocate_pages(size);
    std::memset(packed.get(), 0, size);
    auto* header = reinterpret_cast<int32_t*>(packed.get());
    for (int64_t i = 0; i < columns; ++i) header[line + i] = int32_t{weights.zero(i)};
    header[2 * line - 1] = weights.has_zeros() ? 1 : 0;
    pack(weights, reinterpret_cast<int8_t*>(header + 2 * line), header);
    return Weight{packed, size};
  };
  const Fingerprint name = layout.with(builder.fingerprint(step.operands[3]));
  weight_ = builder.packed(step.operands[1], name, make);
  sums_ = reinterpret_cast<const int32_t*>(weight_->data.get());
  zeros_ = sums_[2 * line - 1] != 0 ? sums_ + line : nullptr;
  data_ = reinterpret_cast<const int8_t*>(sums_ + 2 * line);
}

}  // namespace dmlx::cpu
