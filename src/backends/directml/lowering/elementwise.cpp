// Chooses between one DirectML operator and a formula of several.
#include <cmath>

#include "backends/directml/lowering/operators.h"

namespace dmlx::directml {
namespace {

constexpr double kLargestUnrolledPower = 64;

// The operators that mean for floats just what the primitive does.
std::optional<Operation> float_operation(Op op) {
#define DMLX_CASE(primitive, name) \
  case Op::primitive:              \
    return DMLX_ELEMENTWISE(ELEMENT_WISE_##name)
  switch (op) {
    DMLX_CASE(Negative, NEGATE);
    DMLX_CASE(Abs, ABS);
    DMLX_CASE(Floor, FLOOR);
    DMLX_CASE(Ceil, CEIL);
    DMLX_CASE(Sqrt, SQRT);
    DMLX_CASE(Exp, EXP);
    DMLX_CASE(Log, LOG);
    DMLX_CASE(Sin, SIN);
    DMLX_CASE(Cos, COS);
    DMLX_CASE(Tan, TAN);
    DMLX_CASE(Asin, ASIN);
    DMLX_CASE(Acos, ACOS);
    DMLX_CASE(Atan, ATAN);
    DMLX_CASE(Erf, ERF);
    DMLX_CASE(Add, ADD);
    DMLX_CASE(Subtract, SUBTRACT);
    DMLX_CASE(Multiply, MULTIPLY);
    DMLX_CASE(Divide, DIVIDE);
    default:
      return activation(op);
  }
#undef DMLX_CASE
}

// RELU may turn NaN into 0 (rule 86). ELU is x, or else Alpha * (exp(x) - 1), which both keep NaN;
// and with an Alpha of -0, the second is +0.
Description describe_relu(const Tensors& t) {
  return DML_ACTIVATION_ELU_OPERATOR_DESC{t.in[0], t.out[0], -0.0F};
}

// What needs no widening, as it neither rounds nor overflows.
std::optional<Value> exact(Op op, const Value& a, const Value& b) {
  const bool floats = is_float(a.dtype);
  switch (op) {
    case Op::IsNan:
      return is_nan(a);
    case Op::Trunc:
      return rounded(a, DML_ROUNDING_MODE_TOWARD_ZERO);
    case Op::Rint:
      return rounded(a, DML_ROUNDING_MODE_HALVES_TO_NEAREST_EVEN);
    case Op::Not:
      return ~a;
    case Op::And:
      return a & b;
    case Op::Or:
      return a | b;
    case Op::Xor:
      return a ^ b;
    case Op::Equal:
      return equal(a, b);
    case Op::NotEqual:
      return ~equal(a, b);
    case Op::Less:
      return a < b;
    case Op::LessEqual:
      return a <= b;
    case Op::Maximum:
      return floats ? select((b <= a) | is_nan(a), a, b) : larger(a, b);
    case Op::Minimum:
      return floats ? select((a <= b) | is_nan(a), a, b) : smaller(a, b);
    default:
      return std::nullopt;
  }
}

// For operands of DirectML's own types. The result may be wider than they are.
Value compute(Op op, std::vector<Value> operands) {
  const DType dtype = operands[0].dtype;
  if (auto result = exact(op, operands.front(), operands.back())) return *result;
  if (auto operation = float_operation(op); operation && is_float(dtype)) {
    return map(std::move(*operation), operands);
  }
  for (Value& operand : operands) operand = widen(operand);
  return is_float(dtype) ? float_formula(op, operands)
                         : integer_formula(op, operands, bit_width(dtype));
}

Value integer_power(const Value& x, int exponent) {
  if (exponent == 1) return x;
  const Value root = integer_power(x, exponent / 2);
  const Value square = root * root;
  return exponent % 2 == 0 ? square : square * x;
}

}  // namespace

std::optional<Operation> activation(Op op) {
  switch (op) {
    case Op::Tanh:
      return DMLX_ELEMENTWISE(ACTIVATION_TANH);
    case Op::Sigmoid:
      return DMLX_ELEMENTWISE(ACTIVATION_SIGMOID);
    case Op::Gelu:
      return DMLX_ELEMENTWISE(ACTIVATION_GELU);
    default:
      return std::nullopt;
  }
}

Operation relu() { return {DMLX_OPERATOR(ACTIVATION_ELU), describe_relu}; }

Value elementwise(Op op, const std::vector<Value>& operands) {
  if (op == Op::Where) return select(operands[0], operands[1], operands[2]);
  std::vector<Value> natives = operands;
  for (Value& operand : natives) operand = native(operand);
  const Value result = compute(op, std::move(natives));
  return result.dtype == DType::Bool ? result : convert(result, operands[0].dtype);
}

std::optional<Value> with_constant(Op op, const Value& x, double constant) {
  const bool floats = x.dtype == DType::Float16 || x.dtype == DType::Float32;
  if (floats && op == Op::Maximum && !std::isnan(constant)) {
    return select(x < constant, constant, x);
  }
  if (floats && op == Op::Minimum && !std::isnan(constant)) {
    return is_rectified(x) ? smaller(x, constant) : select(constant < x, constant, x);
  }
  if (op == Op::Power && is_integer(x.dtype) && constant >= 1 &&
      constant <= kLargestUnrolledPower) {
    return convert(integer_power(widen(x), static_cast<int>(constant)), x.dtype);
  }
  if (op == Op::Power && floats && constant > 0 && std::isfinite(constant)) {
    return map(DMLX_ELEMENTWISE(ELEMENT_WISE_POW), {x, number(x, constant)});
  }
  return std::nullopt;
}

}  // namespace dmlx::directml
