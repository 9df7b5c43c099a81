#include "backends/directml/lowering/arithmetic.h"

namespace dmlx::directml {
namespace {

std::vector<Value> pair(const Operand& a, const Operand& b) { return {a.beside(b), b.beside(a)}; }

// The bit operators take unsigned types alone.
Value on_bits(Operation logical, Operation bitwise, std::vector<Value> operands) {
  const DType dtype = operands[0].dtype;
  if (dtype == DType::Bool) return map(std::move(logical), operands);
  for (Value& operand : operands) operand = as_unsigned(operand);
  return reinterpret(map(std::move(bitwise), operands), dtype);
}

}  // namespace

Value map(Operation operation, const std::vector<Value>& operands, std::optional<DType> dtype) {
  const Value& last = operands.back();
  const Shape shape =
      last.shape.size() <= kMaxOperatorRank ? last.shape : Shape{element_count(last.shape)};
  Operator op = {std::move(operation), {}};
  for (const Value& x : operands) op.inputs.emplace_back(x.shape == shape ? x : reshape(x, shape));
  op.flops = element_count(shape);
  Value result = last.network->add(std::move(op), {{dtype.value_or(last.dtype), shape}});
  return shape == last.shape ? result : reshape(result, last.shape);
}

Value Operand::beside(const Operand& other) const {
  if (const auto* value = std::get_if<const Value*>(&content_)) return **value;
  return number(*std::get<const Value*>(other.content_), std::get<double>(content_));
}

Value operator+(const Operand& a, const Operand& b) {
  return map(DMLX_ELEMENTWISE(ELEMENT_WISE_ADD), pair(a, b));
}

Value operator-(const Operand& a, const Operand& b) {
  return map(DMLX_ELEMENTWISE(ELEMENT_WISE_SUBTRACT), pair(a, b));
}

Value operator*(const Operand& a, const Operand& b) {
  return map(DMLX_ELEMENTWISE(ELEMENT_WISE_MULTIPLY), pair(a, b));
}

Value operator/(const Operand& a, const Operand& b) {
  return map(DMLX_ELEMENTWISE(ELEMENT_WISE_DIVIDE), pair(a, b));
}

Value larger(const Operand& a, const Operand& b) {
  return map(DMLX_ELEMENTWISE(ELEMENT_WISE_MAX), pair(a, b));
}

Value smaller(const Operand& a, const Operand& b) {
  return map(DMLX_ELEMENTWISE(ELEMENT_WISE_MIN), pair(a, b));
}

Value operator<(const Operand& a, const Operand& b) {
  return map(DMLX_ELEMENTWISE(ELEMENT_WISE_LOGICAL_LESS_THAN), pair(a, b), DType::Bool);
}

Value operator<=(const Operand& a, const Operand& b) {
  return map(DMLX_ELEMENTWISE(ELEMENT_WISE_LOGICAL_LESS_THAN_OR_EQUAL), pair(a, b), DType::Bool);
}

Value equal(const Operand& a, const Operand& b) {
  return map(DMLX_ELEMENTWISE(ELEMENT_WISE_LOGICAL_EQUALS), pair(a, b), DType::Bool);
}

Value select(const Value& condition, const Operand& if_true, const Operand& if_false) {
  const auto describe = [](const Tensors& t) {
    return DML_ELEMENT_WISE_IF_OPERATOR_DESC{t.in[0], t.in[1], t.in[2], t.out[0]};
  };
  return map({DMLX_OPERATOR(ELEMENT_WISE_IF), describe},
             {condition, if_true.beside(if_false), if_false.beside(if_true)});
}

Value operator~(const Value& x) {
  return on_bits(DMLX_ELEMENTWISE(ELEMENT_WISE_LOGICAL_NOT), DMLX_ELEMENTWISE(ELEMENT_WISE_BIT_NOT),
                 {x});
}

Value operator&(const Operand& a, const Operand& b) {
  return on_bits(DMLX_ELEMENTWISE(ELEMENT_WISE_LOGICAL_AND), DMLX_ELEMENTWISE(ELEMENT_WISE_BIT_AND),
                 pair(a, b));
}

Value operator|(const Operand& a, const Operand& b) {
  return on_bits(DMLX_ELEMENTWISE(ELEMENT_WISE_LOGICAL_OR), DMLX_ELEMENTWISE(ELEMENT_WISE_BIT_OR),
                 pair(a, b));
}

Value operator^(const Operand& a, const Operand& b) {
  return on_bits(DMLX_ELEMENTWISE(ELEMENT_WISE_LOGICAL_XOR), DMLX_ELEMENTWISE(ELEMENT_WISE_BIT_XOR),
                 pair(a, b));
}

Value operator<<(const Operand& a, const Operand& b) {
  return map(DMLX_ELEMENTWISE(ELEMENT_WISE_BIT_SHIFT_LEFT), pair(a, b));
}

Value operator>>(const Operand& a, const Operand& b) {
  return map(DMLX_ELEMENTWISE(ELEMENT_WISE_BIT_SHIFT_RIGHT), pair(a, b));
}

Value absolute(const Value& x) { return map(DMLX_ELEMENTWISE(ELEMENT_WISE_ABS), {x}); }

Value is_nan(const Value& x) {
  return map(DMLX_ELEMENTWISE(ELEMENT_WISE_IS_NAN), {x}, DType::Bool);
}

Value rounded(const Value& x, DML_ROUNDING_MODE mode) {
  const auto describe = [mode](const Tensors& t) {
    return DML_ELEMENT_WISE_ROUND_OPERATOR_DESC{t.in[0], t.out[0], mode};
  };
  return map({DMLX_OPERATOR(ELEMENT_WISE_ROUND), describe}, {x});
}

int bit_width(DType dtype) { return 8 * static_cast<int>(item_size(dtype)); }

Value sign_bit(const Value& like) { return bits(like, uint64_t{1} << (bit_width(like.dtype) - 1)); }

}  // namespace dmlx::directml
