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
Kernel each_element(Function function) {
  return [=](const Views& in, const Views& out) {
    for (uint64_t i = 0; i < out[0].count; ++i) out[0].set(i, static_cast<Bits>(function(in, i)));
  };
}

Kernel map_reals(const Activation& function) {
  return each_element(
      [=](const Views& in, uint64_t i) { return real_to(function(in[0].real(i)), in[0].type); });
}

Activation scale_bias(const DML_SCALE_BIAS* fields, Type type) {
  if (fields == nullptr) return [](double x) { return x; };
  require(is_in(type, kFloat), kReference, "ScaleBias on ", name_of(type), " is not exact");
  return [by = *fields](double x) { return x * by.Scale + by.Bias; };
}

Kernel scaled_unary(Builder& op, RealFunction function) {
  const Type type = unary_tensors(op, kFloat).type;
  const Activation before = scale_bias(op.fields<ScaledFields>().ScaleBias, type);
  return map_reals([=](double x) { return function(before(x)); });
}

// `has_scale_bias` says whether the description has that field.
Kernel numeric_unary(Builder& op, Types types, bool has_scale_bias, RealFunction on_real,
                     Wide (*on_integer)(Wide)) {
  const Type type = unary_tensors(op, types).type;
  const DML_SCALE_BIAS* fields = has_scale_bias ? op.fields<ScaledFields>().ScaleBias : nullptr;
  const Activation before = scale_bias(fields, type);
  if (is_real(type)) return map_reals([=](double x) { return on_real(before(x)); });
  return each_element([=](const Views& in, uint64_t i) { return on_integer(in[0].integer(i)); });
}

Kernel identity(Builder& op) {
  const Type type = unary_tensors(op, kAnyType).type;
  const DML_SCALE_BIAS* fields = op.fields<ScaledFields>().ScaleBias;
  if (fields != nullptr) return map_reals(scale_bias(fields, type));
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

template <class T>
T with_divisors_sign(T remainder, T divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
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
  const Activation before = scale_bias(desc.ScaleBias, type);
  return each_element([=](const Views& in, uint64_t i) {
    if (is_real(type)) return real_to(std::pow(before(in[0].real(i)), in[1].real(i)), type);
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
  return each_element([to = op.result.outputs[0].type](const Views& in, uint64_t i) {
    return cast(in[0][i], in[0].type, to);
  });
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

Activation clip(const DML_ELEMENT_WISE_CLIP_OPERATOR_DESC& desc) {
  const Activation before = scale_bias(desc.ScaleBias, DML_TENSOR_DATA_TYPE_FLOAT32);
  return [=](double x) { return std::fmax(std::fmin(before(x), desc.Max), desc.Min); };
}

// Empty for an operator that cannot be fused.
Activation activation(const Builder& op) {
  switch (op.type) {
    case DML_OPERATOR_ACTIVATION_RELU:
      return [](double x) { return std::fmax(x, 0.0); };
    case DML_OPERATOR_ACTIVATION_ELU:
      return [alpha = op.fields<DML_ACTIVATION_ELU_OPERATOR_DESC>().Alpha](double x) {
        return x >= 0 ? x : alpha * std::expm1(x);
      };
    case DML_OPERATOR_ACTIVATION_SIGMOID:
      return [](double x) { return 1 / (1 + std::exp(-x)); };
    case DML_OPERATOR_ACTIVATION_TANH:
      return [](double x) { return std::tanh(x); };
    case DML_OPERATOR_ACTIVATION_GELU:
      op.needs(DML_FEATURE_LEVEL_5_1);
      return [](double x) { return 0.5 * x * std::erfc(-x / std::sqrt(2.0)); };
    case DML_OPERATOR_ELEMENT_WISE_CLIP:
      return clip(op.fields<DML_ELEMENT_WISE_CLIP_OPERATOR_DESC>());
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
      {DML_OPERATOR_ELEMENT_WISE_ACOS, ::acos},
      {DML_OPERATOR_ELEMENT_WISE_ACOSH, ::acosh},
      {DML_OPERATOR_ELEMENT_WISE_ASIN, ::asin},
      {DML_OPERATOR_ELEMENT_WISE_ASINH, ::asinh},
      {DML_OPERATOR_ELEMENT_WISE_ATAN, ::atan},
      {DML_OPERATOR_ELEMENT_WISE_ATANH, ::atanh},
      {DML_OPERATOR_ELEMENT_WISE_CEIL, ::ceil},
      {DML_OPERATOR_ELEMENT_WISE_COS, ::cos},
      {DML_OPERATOR_ELEMENT_WISE_COSH, ::cosh},
      {DML_OPERATOR_ELEMENT_WISE_ERF, ::erf},
      {DML_OPERATOR_ELEMENT_WISE_EXP, ::exp},
      {DML_OPERATOR_ELEMENT_WISE_FLOOR, ::floor},
      {DML_OPERATOR_ELEMENT_WISE_LOG, ::log},
      {DML_OPERATOR_ELEMENT_WISE_SIN, ::sin},
      {DML_OPERATOR_ELEMENT_WISE_SINH, ::sinh},
      {DML_OPERATOR_ELEMENT_WISE_SQRT, ::sqrt},
      {DML_OPERATOR_ELEMENT_WISE_TAN, ::tan},
      {DML_OPERATOR_ELEMENT_WISE_TANH, ::tanh},
      {DML_OPERATOR_ELEMENT_WISE_RECIP, [](double x) { return 1 / x; }},
  };
  for (const auto& [known, function] : kFunctions) {
    if (known == type) return function;
  }
  return nullptr;
}

Kernel unary_kernel(Builder& op) {
  if (const RealFunction function = real_function(op.type)) return scaled_unary(op, function);
  if (const Activation function = activation(op)) {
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
      return numeric_unary(op, kFloat | kSigned, true, ::fabs,
                           [](Wide x) { return x < 0 ? -x : x; });
    case DML_OPERATOR_ELEMENT_WISE_NEGATE:
      return numeric_unary(
          op, kFloat | kSigned, false, [](double x) { return -x; }, [](Wide x) { return -x; });
    case DML_OPERATOR_ELEMENT_WISE_SIGN:
      return numeric_unary(
          op, kNumber, false, [](double x) -> double { return (x > 0) - (x < 0); },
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
      return arithmetic(op, divisible | kInt8And16, ::fmod, [](Wide a, Wide b, Type type) {
        return can_divide(a, b, type) ? a % b : kPoison;
      });
    case DML_OPERATOR_ELEMENT_WISE_MODULUS_FLOOR:
      return arithmetic(
          op, divisible | kInt8And16,
          [](double a, double b) { return with_divisors_sign(std::fmod(a, b), b); },
          [](Wide a, Wide b, Type type) {
            return can_divide(a, b, type) ? with_divisors_sign(a % b, b) : kPoison;
          });
    case DML_OPERATOR_ELEMENT_WISE_ATAN_YX:
      return arithmetic(op, kFloat, ::atan2, nullptr);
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
    case DML_OPERATOR_ELEMENT_WISE_LOGICAL_GREATER_THAN:
      return compare([](Bits a, Bits b, Type t) -> Bits { return less(b, a, t); });
    case DML_OPERATOR_ELEMENT_WISE_LOGICAL_LESS_THAN_OR_EQUAL:
      return compare(
          [](Bits a, Bits b, Type t) -> Bits { return less(a, b, t) || equal(a, b, t); });
    case DML_OPERATOR_ELEMENT_WISE_LOGICAL_GREATER_THAN_OR_EQUAL:
      return compare(
          [](Bits a, Bits b, Type t) -> Bits { return less(b, a, t) || equal(a, b, t); });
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
  if (desc->Type == DML_OPERATOR_ELEMENT_WISE_CLIP) {
    const bool fusable = op.type == DML_OPERATOR_CONVOLUTION || op.type == DML_OPERATOR_GEMM;
    require(fusable && op.level >= DML_FEATURE_LEVEL_6_0, 92, "CLIP cannot be fused here");
  }
  return function;
}

Kernel elementwise_kernel(Builder& op) {
  if (Kernel kernel = unary_kernel(op)) return kernel;
  if (Kernel kernel = arithmetic_kernel(op)) return kernel;
  return logic_kernel(op);
}

}  // namespace standin
