// Element-wise operators and activations.
#include <cmath>

#include "operators/operator.h"

namespace standin {
namespace {

using RealFunction = double (*)(double);
using RealPair = double (*)(double, double);
using IntegerPair = Wide (*)(Wide, Wide, Type);

constexpr Types kLogical = only(DML_TENSOR_DATA_TYPE_UINT8) | only(DML_TENSOR_DATA_TYPE_UINT32);

// Many descriptions begin with the same fields as one of these.
using UnaryFields = DML_ELEMENT_WISE_SIGN_OPERATOR_DESC;
using ScaledFields = DML_ELEMENT_WISE_IDENTITY_OPERATOR_DESC;
using BinaryFields = DML_ELEMENT_WISE_ADD_OPERATOR_DESC;

Tensor operand(Builder& op, const DML_TENSOR_DESC* desc, Types types, const Tensor& first) {
  Tensor tensor = op.input(desc, types);
  require(tensor.sizes == first.sizes, 79, "operands are ", first.sizes, " and ", tensor.sizes);
  return tensor;
}

// Without `results`, the output has the operands' type.
Tensor unary_tensors(Builder& op, Types types, Types results = 0) {
  const auto& desc = op.fields<UnaryFields>();
  Tensor x = op.input(desc.InputTensor, types);
  op.output(desc.OutputTensor, results != 0 ? results : only(x.type), x.sizes);
  return x;
}

Tensor binary_tensors(Builder& op, Types types, Types results = 0) {
  const auto& desc = op.fields<BinaryFields>();
  Tensor a = op.input(desc.ATensor, types);
  const Tensor b = operand(op, desc.BTensor, types, a);
  require(a.type == b.type, 79, "operands are ", name_of(a.type), " and ", name_of(b.type));
  op.output(desc.OutputTensor, results != 0 ? results : only(a.type), a.sizes);
  return a;
}

template <class Function>
Kernel each_element(const Function& function) {
  return [=](const Views& in, const Views& out) {
    for (uint64_t i = 0; i < out[0].count; ++i) out[0].set(i, static_cast<Bits>(function(in, i)));
  };
}

Kernel map_reals(const Activation& function) {
  return each_element(
      [=](const Views& in, uint64_t i) { return real_to(function(in[0].real(i)), in[0].type); });
}

void require_unscaled(const DML_SCALE_BIAS* scale_bias) {
  require(scale_bias == nullptr, kReference, "the stand-in lacks ScaleBias");
}

Kernel numeric_unary(Builder& op, Types types, RealFunction on_real, Wide (*on_integer)(Wide)) {
  if (is_real(unary_tensors(op, types).type)) return map_reals(on_real);
  return each_element([=](const Views& in, uint64_t i) { return on_integer(in[0].integer(i)); });
}

Kernel identity(Builder& op) {
  require_unscaled(op.fields<ScaledFields>().ScaleBias);
  unary_tensors(op, kAnyType);
  return each_element([](const Views& in, uint64_t i) { return in[0][i]; });
}

Kernel arithmetic(Builder& op, Types types, RealPair on_reals, IntegerPair on_integers) {
  const Type type = binary_tensors(op, types).type;
  return each_element([=](const Views& in, uint64_t i) {
    if (is_real(type)) return real_to(on_reals(in[0].real(i), in[1].real(i)), type);
    return static_cast<Bits>(on_integers(in[0].integer(i), in[1].integer(i), type));
  });
}

Kernel on_bits(Builder& op, Types types, Types results, Bits (*function)(Bits, Bits, Type)) {
  const Type type = binary_tensors(op, types, results).type;
  return each_element(
      [=](const Views& in, uint64_t i) { return function(in[0][i], in[1][i], type); });
}

bool equal(Bits a, Bits b, Type type) {
  return is_real(type) ? real_from(a, type) == real_from(b, type) : a == b;
}

// Division by zero, and the one quotient that overflows, have no documented result (rule 84).
bool can_divide(Wide a, Wide b, Type type) {
  return b != 0 && integer_from(static_cast<Bits>(a / b), type) == a / b;
}

// By its formula, in float32, which is far from exact when the quotient is large (rule 99).
double truncated_modulus(double a, double b) {
  const auto quotient = static_cast<float>(a / b);
  return a - static_cast<float>(b * std::trunc(quotient));
}

// As in HLSL, which looks at the low bits of the count alone.
Bits shift_count(Bits count, Type type) { return count & (size_of(type) == 8 ? 63 : 31); }

Bits integer_power(Wide base, Wide exponent) {
  if (exponent < 0) return kPoison;
  Bits result = 1;
  for (auto square = static_cast<Bits>(base); exponent != 0; exponent >>= 1, square *= square) {
    if ((exponent & 1) != 0) result *= square;
  }
  return result;
}

Kernel power(Builder& op) {
  const auto& desc = op.fields<DML_ELEMENT_WISE_POW_OPERATOR_DESC>();
  constexpr Types kTypes = kNumber & ~kInt64;
  const Tensor x = op.input(desc.InputTensor, kTypes);
  const Type exponent = operand(op, desc.ExponentTensor, kTypes, x).type;
  const Type type = op.output(desc.OutputTensor, only(x.type), x.sizes).type;
  require_unscaled(desc.ScaleBias);
  return each_element([=](const Views& in, uint64_t i) {
    if (is_real(type)) return real_to(std::pow(in[0].real(i), in[1].real(i)), type);
    return is_real(exponent) ? kPoison : integer_power(in[0].integer(i), in[1].integer(i));
  });
}

Kernel select(Builder& op) {
  const auto& desc = op.fields<DML_ELEMENT_WISE_IF_OPERATOR_DESC>();
  const Tensor condition = op.input(desc.ConditionTensor, kAnyType);
  require(condition.type == DML_TENSOR_DATA_TYPE_UINT8, 72, "the condition is not UINT8");
  const Tensor a = operand(op, desc.ATensor, kAnyType, condition);
  operand(op, desc.BTensor, only(a.type), condition);
  op.output(desc.OutputTensor, only(a.type), a.sizes);
  return each_element([](const Views& in, uint64_t i) { return in[in[0][i] != 0 ? 1 : 2][i]; });
}

Kernel convert(Builder& op) {
  unary_tensors(op, kAnyType, kAnyType);
  const Type to = op.result.outputs[0].type;
  // Either is allowed, so the older adapters do one and the newer the other (rule 102).
  if (to == DML_TENSOR_DATA_TYPE_FLOAT16 && op.level == DML_FEATURE_LEVEL_5_0) {
    return each_element(
        [](const Views& in, uint64_t i) { return half_toward_zero(in[0].real(i)); });
  }
  return each_element([=](const Views& in, uint64_t i) { return cast(in[0][i], in[0].type, to); });
}

Kernel round(Builder& op) {
  unary_tensors(op, kFloat);
  switch (op.fields<DML_ELEMENT_WISE_ROUND_OPERATOR_DESC>().RoundingMode) {
    case DML_ROUNDING_MODE_HALVES_TO_NEAREST_EVEN:
      return map_reals([](double x) { return std::nearbyint(x); });
    case DML_ROUNDING_MODE_TOWARD_ZERO:
      return map_reals([](double x) { return std::trunc(x); });
    default:
      return map_reals([](double x) { return std::round(x); });
  }
}

// Empty for an operator that cannot be fused.
Activation activation(const Builder& op) {
  switch (op.type) {
    case DML_OPERATOR_ACTIVATION_ELU:
      return [alpha = op.fields<DML_ACTIVATION_ELU_OPERATOR_DESC>().Alpha](double x) {
        return x >= 0 ? x : alpha * std::expm1(x);
      };
    case DML_OPERATOR_ACTIVATION_RELU:
      return [](double x) { return x > 0 ? x : 0; };  // and so 0 for NaN (rule 86)
    case DML_OPERATOR_ACTIVATION_SIGMOID:
      return [](double x) { return 1 / (1 + std::exp(-x)); };
    case DML_OPERATOR_ACTIVATION_TANH:
      return [](double x) { return std::tanh(x); };
    case DML_OPERATOR_ACTIVATION_GELU:
      op.needs(DML_FEATURE_LEVEL_5_1);
      return [](double x) { return 0.5 * x * std::erfc(-x / std::sqrt(2.0)); };
    default:
      return {};
  }
}

Kernel add_and_activate(Builder& op) {
  const Type type = binary_tensors(op, kFloat).type;
  const Activation after =
      fused_activation(op, op.fields<DML_ELEMENT_WISE_ADD1_OPERATOR_DESC>().FusedActivation);
  return each_element([=](const Views& in, uint64_t i) {
    return real_to(after(in[0].real(i) + in[1].real(i)), type);
  });
}

// The float-only functions whose descriptions have a ScaleBias.
RealFunction real_function(DML_OPERATOR_TYPE type) {
  constexpr std::pair<DML_OPERATOR_TYPE, RealFunction> kFunctions[] = {
      {DML_OPERATOR_ELEMENT_WISE_ACOS, ::acos}, {DML_OPERATOR_ELEMENT_WISE_ASIN, ::asin},
      {DML_OPERATOR_ELEMENT_WISE_ATAN, ::atan}, {DML_OPERATOR_ELEMENT_WISE_CEIL, ::ceil},
      {DML_OPERATOR_ELEMENT_WISE_COS, ::cos},   {DML_OPERATOR_ELEMENT_WISE_ERF, ::erf},
      {DML_OPERATOR_ELEMENT_WISE_EXP, ::exp},   {DML_OPERATOR_ELEMENT_WISE_FLOOR, ::floor},
      {DML_OPERATOR_ELEMENT_WISE_LOG, ::log},   {DML_OPERATOR_ELEMENT_WISE_SIN, ::sin},
      {DML_OPERATOR_ELEMENT_WISE_SQRT, ::sqrt}, {DML_OPERATOR_ELEMENT_WISE_TAN, ::tan},
  };
  for (const auto& [known, function] : kFunctions) {
    if (known == type) return function;
  }
  return nullptr;
}

Kernel unary_kernel(Builder& op) {
  const RealFunction scalable = real_function(op.type);
  if (scalable != nullptr) require_unscaled(op.fields<ScaledFields>().ScaleBias);
  if (const Activation function = scalable != nullptr ? scalable : activation(op)) {
    unary_tensors(op, kFloat);
    return map_reals(function);
  }
  switch (op.type) {
    case DML_OPERATOR_ELEMENT_WISE_IDENTITY:
      return identity(op);
    case DML_OPERATOR_CAST:
      return convert(op);
    case DML_OPERATOR_ELEMENT_WISE_ROUND:
      return round(op);
    case DML_OPERATOR_ELEMENT_WISE_ABS:
      require_unscaled(op.fields<ScaledFields>().ScaleBias);
      return numeric_unary(op, kFloat | kSigned, ::fabs, [](Wide x) { return x < 0 ? -x : x; });
    case DML_OPERATOR_ELEMENT_WISE_NEGATE:
      return numeric_unary(
          op, kFloat | kSigned, [](double x) { return -x; }, [](Wide x) { return -x; });
    case DML_OPERATOR_ELEMENT_WISE_SIGN:
      return numeric_unary(
          op, kNumber, [](double x) -> double { return (x > 0) - (x < 0); },
          [](Wide x) -> Wide { return (x > 0) - (x < 0); });
    case DML_OPERATOR_ELEMENT_WISE_IS_NAN:
      unary_tensors(op, kFloat, only(DML_TENSOR_DATA_TYPE_UINT8));
      return each_element([](const Views& in, uint64_t i) { return std::isnan(in[0].real(i)); });
    case DML_OPERATOR_ELEMENT_WISE_LOGICAL_NOT:
      unary_tensors(op, kLogical);
      return each_element([](const Views& in, uint64_t i) { return in[0][i] == 0; });
    case DML_OPERATOR_ELEMENT_WISE_BIT_NOT:
      unary_tensors(op, kUnsigned);
      return each_element([](const Views& in, uint64_t i) { return ~in[0][i]; });
    default:
      return {};
  }
}

Kernel arithmetic_kernel(Builder& op) {
  const Types narrow = op.from(DML_FEATURE_LEVEL_5_1, kInt8And16);
  const Types summable = kFloat | kInt32 | kInt64 | narrow;
  const Types divisible = kFloat | kInt32 | op.from(DML_FEATURE_LEVEL_6_0, kInt64);
  switch (op.type) {
    case DML_OPERATOR_ELEMENT_WISE_ADD:
      return arithmetic(
          op, summable, [](double a, double b) { return a + b; },
          [](Wide a, Wide b, Type) { return a + b; });
    case DML_OPERATOR_ELEMENT_WISE_ADD1:
      return add_and_activate(op);
    case DML_OPERATOR_ELEMENT_WISE_SUBTRACT:
      return arithmetic(
          op, summable, [](double a, double b) { return a - b; },
          [](Wide a, Wide b, Type) { return a - b; });
    case DML_OPERATOR_ELEMENT_WISE_MULTIPLY:
      return arithmetic(
          op, summable, [](double a, double b) { return a * b; },
          [](Wide a, Wide b, Type) -> Wide { return static_cast<Bits>(a) * static_cast<Bits>(b); });
    case DML_OPERATOR_ELEMENT_WISE_DIVIDE:
      return arithmetic(
          op, divisible | narrow, [](double a, double b) { return a / b; },
          [](Wide a, Wide b, Type type) { return can_divide(a, b, type) ? a / b : kPoison; });
    case DML_OPERATOR_ELEMENT_WISE_MODULUS_TRUNCATE:
      return arithmetic(
          op, divisible | kInt8And16, truncated_modulus,
          [](Wide a, Wide b, Type type) { return can_divide(a, b, type) ? a % b : kPoison; });
    case DML_OPERATOR_ELEMENT_WISE_POW:
      return power(op);
    case DML_OPERATOR_ELEMENT_WISE_MIN:
      return on_bits(op, kNumber, 0, smaller);
    case DML_OPERATOR_ELEMENT_WISE_MAX:
      return on_bits(op, kNumber, 0, larger);
    default:
      return {};
  }
}

Kernel logic_kernel(Builder& op) {
  const auto compare = [&](auto holds) { return on_bits(op, kNumber, kLogical, holds); };
  const auto logical = [&](auto function) { return on_bits(op, kLogical, 0, function); };
  const auto bitwise = [&](auto function) { return on_bits(op, kUnsigned, 0, function); };
  switch (op.type) {
    case DML_OPERATOR_ELEMENT_WISE_IF:
      return select(op);
    case DML_OPERATOR_ELEMENT_WISE_LOGICAL_EQUALS:
      return compare([](Bits a, Bits b, Type t) -> Bits { return equal(a, b, t); });
    case DML_OPERATOR_ELEMENT_WISE_LOGICAL_LESS_THAN:
      return compare([](Bits a, Bits b, Type t) -> Bits { return less(a, b, t); });
    case DML_OPERATOR_ELEMENT_WISE_LOGICAL_LESS_THAN_OR_EQUAL:
      return compare(
          [](Bits a, Bits b, Type t) -> Bits { return less(a, b, t) || equal(a, b, t); });
    case DML_OPERATOR_ELEMENT_WISE_LOGICAL_AND:
      return logical([](Bits a, Bits b, Type) -> Bits { return a != 0 && b != 0; });
    case DML_OPERATOR_ELEMENT_WISE_LOGICAL_OR:
      return logical([](Bits a, Bits b, Type) -> Bits { return a != 0 || b != 0; });
    case DML_OPERATOR_ELEMENT_WISE_LOGICAL_XOR:
      return logical([](Bits a, Bits b, Type) -> Bits { return (a != 0) != (b != 0); });
    case DML_OPERATOR_ELEMENT_WISE_BIT_AND:
      return bitwise([](Bits a, Bits b, Type) { return a & b; });
    case DML_OPERATOR_ELEMENT_WISE_BIT_OR:
      return bitwise([](Bits a, Bits b, Type) { return a | b; });
    case DML_OPERATOR_ELEMENT_WISE_BIT_XOR:
      return bitwise([](Bits a, Bits b, Type) { return a ^ b; });
    case DML_OPERATOR_ELEMENT_WISE_BIT_SHIFT_LEFT:
      return bitwise([](Bits a, Bits b, Type t) { return a << shift_count(b, t); });
    case DML_OPERATOR_ELEMENT_WISE_BIT_SHIFT_RIGHT:
      return bitwise([](Bits a, Bits b, Type t) { return a >> shift_count(b, t); });
    default:
      return {};
  }
}

}  // namespace

Activation fused_activation(const Builder& op, const DML_OPERATOR_DESC* desc) {
  if (desc == nullptr) return [](double x) { return x; };
  require(desc->Desc != nullptr, 91, "the fused activation has no description");
  const Builder fused(*desc, op.level);
  Activation function = activation(fused);
  require(function != nullptr, 92, "operator type ", desc->Type,
          " cannot be fused, or the stand-in lacks it");
  const auto& tensors = fused.fields<UnaryFields>();
  require(tensors.InputTensor == nullptr && tensors.OutputTensor == nullptr, 91,
          "the fused activation has tensors");
  return function;
}

Kernel elementwise_kernel(Builder& op) {
  if (Kernel kernel = unary_kernel(op)) return kernel;
  if (Kernel kernel = arithmetic_kernel(op)) return kernel;
  return logic_kernel(op);
}

}  // namespace standin
