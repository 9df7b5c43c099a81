// The operands of an IntegerMatMul or IntegerConv2d, as the kernels want to see them.
#pragma once

#include "backends/cpu/kernels/integer.h"
#include "backends/cpu/task.h"

namespace dmlx::cpu {

class Activations {
 public:
  Activations(Builder& builder, const Step& step);

  const uint8_t* data(const Frame& frame) const { return frame.at<uint8_t>(data_); }
  // Whether they are of the other kind of byte than the kernels take.
  bool flips() const { return flips_; }
  uint8_t stored_zero(const Frame& frame) const { return *frame.at<uint8_t>(zero_); }
  int32_t flipped_zero(const Frame& frame) const;

 private:
  Place data_;
  Place zero_;
  bool takes_signed_;
  bool flips_;
};

// Those of a step's weights as [O, C, KH, KW].
std::array<int64_t, 4> filter_strides(const Step& step);
// What turns each of its weights into a signed byte, and back.
std::byte sign_flip(const Step& step);

// Constant weights [O, C, KH, KW] and their zero points, as signed bytes, while they are packed.
// Those of a matrix product have one tap.
class SignedWeights {
 public:
  SignedWeights(Builder& builder, const Step& step, const std::byte* levels);

  int8_t at(int64_t filter, int64_t channel, int64_t row, int64_t column) const {
    return as_signed(levels_[filter * strides_[0] + channel * strides_[1] + row * strides_[2] +
                             column * strides_[3]]);
  }
  int8_t zero(int64_t filter) const { return zeros_[filter]; }
  bool has_zeros() const;

 private:
  int8_t as_signed(std::byte level) const { return static_cast<int8_t>(level ^ flip_); }

  const std::byte* levels_;
  std::array<int64_t, 4> strides_;
  std::byte flip_;
  std::vector<int8_t> zeros_;
};

// Packed weights, after a header that holds each column's sum and zero point.
class IntegerWeights {
 public:
  // Writes the weights, which start as zeros, and each column's sum of them less its zero point.
  using Pack = std::function<void(const SignedWeights& weights, int8_t* to, int32_t* sums)>;

  // `layout` names the arrangement, which takes `bytes`.
  IntegerWeights(Builder& builder, const Step& step, const Fingerprint& layout, int64_t bytes,
                 const Pack& pack);

  const int8_t* data() const { return data_; }
  ConstBytes shared_data() const {
    return {weight_->data, reinterpret_cast<const std::byte*>(data_)};
  }
  bool has_zeros() const { return zeros_ != nullptr; }
  ColumnTerms terms(int32_t a_zero, int64_t column) const {
    return {a_zero, sums_ + column, has_zeros() ? zeros_ + column : nullptr};
  }

 private:
  std::shared_ptr<const Weight> weight_;
  const int32_t* sums_;
  const int32_t* zeros_;
  const int8_t* data_;
};

}  // namespace dmlx::cpu
