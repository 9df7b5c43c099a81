// DirectML's element-wise operators, one function each, for writing formulas with. They keep
// DirectML's types and meaning; `elementwise` in operators.h gives NumPy's.
#pragma once

#include <variant>

#include "backends/directml/lowering/views.h"

namespace dmlx::directml {

// Any optional field stays null.
template <class Desc>
Description describe_elementwise(const Tensors& tensors) {
  Desc desc = {};
  if constexpr (requires { desc.InputTensor; }) {
    desc.InputTensor = tensors.in[0];
  } else {
    desc.ATensor = tensors.in[0];
    desc.BTensor = tensors.in[1];
  }
  if constexpr (requires { desc.ExponentTensor; }) desc.ExponentTensor = tensors.in[1];
  if constexpr (requires { desc.FusedActivation; }) desc.FusedActivation = tensors.activation;
  desc.OutputTensor = tensors.out[0];
  return desc;
}

#define DMLX_ELEMENTWISE(name) \
  Operation { DMLX_OPERATOR(name), describe_elementwise<DML_##name##_OPERATOR_DESC> }

// The operands have one shape. The result has the last one's type, unless another is given.
Value map(Operation operation, const std::vector<Value>& operands, std::optional<DType> dtype = {});

// A value, or a number that takes the type and shape of the value beside it.
class Operand {
 public:
  // NOLINTBEGIN(google-explicit-constructor): so that formulas read `x * 2`
  Operand(const Value& value) : content_(&value) {}
  Operand(double value) : content_(value) {}
  // NOLINTEND(google-explicit-constructor)

  Value beside(const Operand& other) const;

 private:
  std::variant<const Value*, double> content_;
};

// For floats, and integers of 32 bits or more (rule 76).
Value operator+(const Operand& a, const Operand& b);
Value operator-(const Operand& a, const Operand& b);
Value operator*(const Operand& a, const Operand& b);
Value operator/(const Operand& a, const Operand& b);
Value larger(const Operand& a, const Operand& b);  // not for NaN (rule 86)
Value smaller(const Operand& a, const Operand& b);

Value operator<(const Operand& a, const Operand& b);
Value operator<=(const Operand& a, const Operand& b);
Value equal(const Operand& a, const Operand& b);
Value select(const Value& condition, const Operand& if_true, const Operand& if_false);

// Logical on bools, and on the bits of any other type.
Value operator~(const Value& x);
Value operator&(const Operand& a, const Operand& b);
Value operator|(const Operand& a, const Operand& b);
Value operator^(const Operand& a, const Operand& b);
// For unsigned integers, and counts below their width.
Value operator<<(const Operand& a, const Operand& b);
Value operator>>(const Operand& a, const Operand& b);

// For floats.
Value absolute(const Value& x);
Value is_nan(const Value& x);
Value rounded(const Value& x, DML_ROUNDING_MODE mode);

int bit_width(DType dtype);
Value sign_bit(const Value& like);  // that bit alone, in the type of `like`

}  // namespace dmlx::directml
