#include <numbers>

#include "backends/cpu/scalar/arithmetic.h"
#include "backends/cpu/scalar/scalar.h"

namespace dmlx::cpu::scalar {
namespace {

// Results are T, or one byte for a bool.
template <class T, class Function>
Loop loop_of(Function /*function*/) {
  return [](void* out, const void* a, [[maybe_unused]] const void* b, const void*, int64_t count) {
    const auto element = [=](int64_t i) {
      if constexpr (std::invocable<Function, T>) {
        return Function{}(static_cast<const T*>(a)[i]);
      } else {
        return Function{}(static_cast<const T*>(a)[i], static_cast<const T*>(b)[i]);
      }
    };
    using Out = std::conditional_t<std::same_as<decltype(element(0)), bool>, uint8_t, T>;
    for (int64_t i = 0; i < count; ++i) static_cast<Out*>(out)[i] = static_cast<Out>(element(i));
  };
}

template <class T>
void select(void* out, const void* condition, const void* a, const void* b, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const T if_true = static_cast<const T*>(a)[i];
    const T if_false = static_cast<const T*>(b)[i];
    static_cast<T*>(out)[i] = static_cast<const uint8_t*>(condition)[i] != 0 ? if_true : if_false;
  }
}

template <class T>
T truncated_remainder(T a, T b) {
  if constexpr (std::floating_point<T>) {
    return std::fmod(a, b);
  } else {
    return b == 0 || (is_negative(b) && b == T(-1)) ? T{0} : static_cast<T>(a % b);
  }
}

template <class T>
bool rounds_wrong_way(T remainder, T divisor) {
  return remainder != 0 && is_negative(remainder) != is_negative(divisor);
}

template <class T>
T floored_remainder(T a, T b) {
  const T remainder = truncated_remainder(a, b);
  if constexpr (std::floating_point<T>) {
    if (remainder == 0) return std::copysign(T{0}, b);
  }
  return rounds_wrong_way(remainder, b) ? add(remainder, b) : remainder;
}

template <std::integral T>
T truncated_quotient(T a, T b) {
  if (b == 0) return 0;
  return is_negative(b) && b == T(-1) ? negative(a) : static_cast<T>(a / b);
}

template <std::integral T>
T floored_quotient(T a, T b) {
  return subtract(truncated_quotient(a, b), T{rounds_wrong_way(truncated_remainder(a, b), b)});
}

// Consistent with the remainder, which floor(a / b) is not: 1 // 0.1 is 9.
template <std::floating_point T>
T floored_quotient(T a, T b) {
  if (b == 0) return a / b;
  const T remainder = std::fmod(a, b);
  const T quotient = (a - remainder) / b - (rounds_wrong_way(remainder, b) ? 1 : 0);
  if (quotient == 0) return std::copysign(T{0}, a / b);
  const T whole = std::floor(quotient);
  return quotient - whole > T{0.5} ? whole + 1 : whole;
}

template <std::integral T>
T power(T base, T exponent) {
  if (is_negative(exponent) && base != 1 && base != T(-1)) return 0;
  T result = 1;
  for (auto bits = static_cast<std::make_unsigned_t<T>>(exponent); bits != 0; bits >>= 1) {
    if ((bits & 1) != 0) result = multiply(result, base);
    base = multiply(base, base);
  }
  return result;
}

template <std::integral T>
bool shifts_everything_out(T count) {
  return static_cast<std::make_unsigned_t<T>>(count) >= 8 * sizeof(T);
}

template <std::integral T>
Loop loop_for_kind(Op op) {
  switch (op) {
    case Op::Abs:
      return loop_of<T>([](T a) { return is_negative(a) ? negative(a) : a; });
    case Op::Not:
      return loop_of<T>([](T a) { return ~a; });
    case Op::Power:
      return loop_of<T>([](T a, T b) { return power(a, b); });
    case Op::And:
      return loop_of<T>([](T a, T b) { return a & b; });
    case Op::Or:
      return loop_of<T>([](T a, T b) { return a | b; });
    case Op::Xor:
      return loop_of<T>([](T a, T b) { return a ^ b; });
    case Op::ShiftLeft:
      return loop_of<T>(
          [](T a, T b) { return shifts_everything_out(b) ? 0 : Wrapping<T>(a) << b; });
    case Op::ShiftRight:
      return loop_of<T>([](T a, T b) {
        return shifts_everything_out(b) ? negative(T{is_negative(a)}) : static_cast<T>(a >> b);
      });
    default:
      return nullptr;
  }
}

template <std::floating_point T>
Loop loop_for_kind(Op op) {
#define DMLX_LIBRARY_CASE(name, function) \
  case Op::name:                          \
    return loop_of<T>([](T a) { return std::function(a); })
  switch (op) {
    DMLX_LIBRARY_CASE(Abs, abs);
    DMLX_LIBRARY_CASE(Floor, floor);
    DMLX_LIBRARY_CASE(Ceil, ceil);
    DMLX_LIBRARY_CASE(Trunc, trunc);
    DMLX_LIBRARY_CASE(Rint, rint);
    DMLX_LIBRARY_CASE(Sqrt, sqrt);
    DMLX_LIBRARY_CASE(Exp, exp);
    DMLX_LIBRARY_CASE(Expm1, expm1);
    DMLX_LIBRARY_CASE(Log, log);
    DMLX_LIBRARY_CASE(Log1p, log1p);
    DMLX_LIBRARY_CASE(Sin, sin);
    DMLX_LIBRARY_CASE(Cos, cos);
    DMLX_LIBRARY_CASE(Tan, tan);
    DMLX_LIBRARY_CASE(Asin, asin);
    DMLX_LIBRARY_CASE(Acos, acos);
    DMLX_LIBRARY_CASE(Atan, atan);
    DMLX_LIBRARY_CASE(Sinh, sinh);
    DMLX_LIBRARY_CASE(Cosh, cosh);
    DMLX_LIBRARY_CASE(Tanh, tanh);
    DMLX_LIBRARY_CASE(Asinh, asinh);
    DMLX_LIBRARY_CASE(Acosh, acosh);
    DMLX_LIBRARY_CASE(Atanh, atanh);
    DMLX_LIBRARY_CASE(Erf, erf);
    case Op::Sigmoid:
      return loop_of<T>([](T a) {
        const T small = std::exp(-std::abs(a));
        return (a < 0 ? small : 1) / (1 + small);
      });
    case Op::Gelu:
      return loop_of<T>([](T a) {
        const T share = std::erfc(-a / std::numbers::sqrt2_v<T>) / 2;
        return a * share;
      });
    case Op::Divide:
      return loop_of<T>([](T a, T b) { return a / b; });
    case Op::Power:
      return loop_of<T>([](T a, T b) { return std::pow(a, b); });
    case Op::Atan2:
      return loop_of<T>([](T a, T b) { return std::atan2(a, b); });
    default:
      return nullptr;
  }
#undef DMLX_LIBRARY_CASE
}

template <class T>
Loop loop_for(Op op) {
  switch (op) {
    case Op::Negative:
      return loop_of<T>([](T a) { return negative(a); });
    case Op::Sign:
      return loop_of<T>([](T a) { return is_nan(a) ? a : T(int{a > 0} - int{is_negative(a)}); });
    case Op::IsNan:
      return loop_of<T>([](T a) { return is_nan(a); });
    case Op::Add:
      return loop_of<T>([](T a, T b) { return add(a, b); });
    case Op::Subtract:
      return loop_of<T>([](T a, T b) { return subtract(a, b); });
    case Op::Multiply:
      return loop_of<T>([](T a, T b) { return multiply(a, b); });
    case Op::FloorDivide:
      return loop_of<T>([](T a, T b) { return floored_quotient(a, b); });
    case Op::Remainder:
      return loop_of<T>([](T a, T b) { return floored_remainder(a, b); });
    case Op::Fmod:
      return loop_of<T>([](T a, T b) { return truncated_remainder(a, b); });
    case Op::Maximum:
      return loop_of<T>([](T a, T b) { return maximum(a, b); });
    case Op::Minimum:
      return loop_of<T>([](T a, T b) { return minimum(a, b); });
    case Op::Equal:
      return loop_of<T>([](T a, T b) { return a == b; });
    case Op::NotEqual:
      return loop_of<T>([](T a, T b) { return a != b; });
    case Op::Less:
      return loop_of<T>([](T a, T b) { return a < b; });
    case Op::LessEqual:
      return loop_of<T>([](T a, T b) { return a <= b; });
    case Op::Where:
      return select<T>;
    default:
      return loop_for_kind<T>(op);
  }
}

}  // namespace

Loop elementwise_loop(Op op, DType operand) {
  if (operand == DType::Bool && op == Op::Not) {
    return loop_of<uint8_t>([](uint8_t a) { return a == 0; });
  }
  const Loop loop = with_type(operand, [&]<class T>(T) { return loop_for<T>(op); });
  require(loop != nullptr, ErrorKind::Unsupported, "the CPU engine has no {} for {}", op, operand);
  return loop;
}

}  // namespace dmlx::cpu::scalar
