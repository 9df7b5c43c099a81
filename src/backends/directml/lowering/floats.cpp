// The float32 functions that DirectML lacks, or defines for fewer arguments than NumPy does.
#include <cmath>
#include <limits>
#include <numbers>

#include "backends/directml/lowering/operators.h"

namespace dmlx::directml {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

Value copy_sign(const Value& size, const Value& sign) { return size | (sign & sign_bit(sign)); }

// 1 + c[0] x + c[1] x^2 + ...
Value series(const Value& x, const std::vector<double>& coefficients) {
  Value sum = x * coefficients.back();
  for (size_t i = coefficients.size() - 1; i-- > 0;) sum = (sum + coefficients[i]) * x;
  return sum + 1;
}

// Below 1/2, the first term left out is under 2^-26 of the result.
Value exp_minus_one(const Value& x) {
  const Value taylor =
      x * series(x, {1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320});
  return select(absolute(x) < 0.5, taylor, elementwise(Op::Exp, {x}) - 1);
}

// log(1 + x) = 2 atanh(s) for s = x / (2 + x). Below 1/2, |s| < 1/3, and the bound above holds.
Value log_one_plus(const Value& x) {
  const Value twice = x / (x * 0.5 + 1);
  const Value square = twice * twice * 0.25;
  const Value near_zero =
      twice * series(square, {1. / 3, 1. / 5, 1. / 7, 1. / 9, 1. / 11, 1. / 13});
  return select(absolute(x) < 0.5, near_zero, elementwise(Op::Log, {x + 1}));
}

// The hyperbolic operators are defined by formulas that cancel near zero or overflow early (rule
// 103). Halving before the last product keeps e^|x| / 2 finite for as long as it can be.
Value half_exp(const Value& x) {
  const Value root = elementwise(Op::Exp, {absolute(x) * 0.5});
  return root * 0.5 * root;
}

// Below 1, the first term left out is under 2^-25 of the result.
Value hyperbolic_sine(const Value& x) {
  const Value taylor = x * series(x * x, {1. / 6, 1. / 120, 1. / 5040, 1. / 362880});
  const Value half = half_exp(x);
  return select(absolute(x) < 1, taylor, copy_sign(half - 0.25 / half, x));
}

Value hyperbolic_cosine(const Value& x) {
  const Value half = half_exp(x);
  return half + 0.25 / half;
}

// log(1 + excess), which past 1e9, where 1 is lost beside x^2, is log(2 x).
Value inverse_hyperbolic(const Value& x, const Value& excess) {
  return select(1e9 < x, elementwise(Op::Log, {x}) + std::numbers::ln2, log_one_plus(excess));
}

Value inverse_sinh(const Value& x) {
  const Value size = absolute(x);
  const Value square = x * x;
  const Value excess = size + square / (elementwise(Op::Sqrt, {square + 1}) + 1);
  return copy_sign(inverse_hyperbolic(size, excess), x);
}

Value inverse_cosh(const Value& x) {
  const Value above = x - 1;
  const Value excess = above + elementwise(Op::Sqrt, {above * (x + 1)});
  return select(x < 1, kNan, inverse_hyperbolic(x, excess));
}

Value inverse_tanh(const Value& x) {
  const Value size = absolute(x);
  return copy_sign(log_one_plus(size * 2 / (1 - size)) * 0.5, x);
}

// ATAN_YX is undefined at the origin, and silent on signed zeros and infinities.
Value arc_tangent(const Value& y, const Value& x) {
  const Value rise = absolute(y);
  const Value run = absolute(x);
  const Value slope = select(equal(rise, run), select(equal(rise, 0), rise, 1), rise / run);
  const Value angle = elementwise(Op::Atan, {slope});
  return copy_sign(select(as_signed(x) < 0, std::numbers::pi - angle, angle), y);
}

// A shader's exp2(b * log2(a)) is NaN in the cases where C's pow is 1 by definition.
Value power(const Value& a, const Value& b) {
  const Value one = equal(b, 0) | equal(a, 1) | (equal(a, -1) & equal(absolute(b), kInfinity));
  return select(one, 1, map(DMLX_ELEMENTWISE(ELEMENT_WISE_POW), {a, b}));
}

// The magnitude is digits * 2^(exponent - 150).
struct Parts {
  Value digits;
  Value exponent;
};

Parts take_apart(const Value& x) {
  const Value word = as_unsigned(x) & 0x7FFFFFFF;
  const Value exponent = larger(word >> 23, 1);
  return {word - ((exponent - 1) << 23), exponent};
}

// MODULUS_TRUNCATE is a - b * trunc(a / b), which for floats has no right digit once the quotient
// is large. This is exact: it carries the remainder of the digits over the gap between the
// exponents, 8 bits at a time, as 24 + 8 fit a word and 32 steps span every gap.
Value truncated_remainder(const Value& a, const Value& b) {
  const Parts dividend = take_apart(a);
  const Parts divisor = take_apart(b);
  const Value modulus = larger(divisor.digits, 1);
  Value gap = larger(dividend.exponent, divisor.exponent) - divisor.exponent;
  Value rest = dividend.digits;
  for (int step = 0; step < 32; ++step) {
    const Value count = smaller(gap, 8);
    rest = map(DMLX_ELEMENTWISE(ELEMENT_WISE_MODULUS_TRUNCATE), {rest << count, modulus});
    gap = gap - count;
  }
  const Value scale = reinterpret(divisor.exponent << 23, DType::Float32);
  const Value size = convert(rest, DType::Float32) * std::ldexp(1, -23) * scale;
  const Value defined = (absolute(a) < kInfinity) & (0 < absolute(b));
  return select(defined, select(absolute(a) < absolute(b), a, copy_sign(size, a)), kNan);
}

// NumPy's divmod: a remainder whose sign differs from the divisor's moves the quotient down by 1.
Value floored(Op op, const Value& a, const Value& b) {
  const Value rest = truncated_remainder(a, b);
  const Value exact = equal(rest, 0);
  const Value moves = ~exact & ((rest < 0) ^ (b < 0));
  if (op == Op::Remainder) return select(exact, b & sign_bit(b), select(moves, rest + b, rest));

  const Value truncated = (a - rest) / b;
  const Value nearly = select(moves, truncated - 1, truncated);
  const Value below = elementwise(Op::Floor, {nearly});
  const Value whole = select(0.5 < nearly - below, below + 1, below);
  return select(equal(b, 0), a / b, select(equal(whole, 0), (a ^ b) & sign_bit(a), whole));
}

}  // namespace

Value float_formula(Op op, const std::vector<Value>& operands) {
  const Value& a = operands.front();
  const Value& b = operands.back();
  switch (op) {
    case Op::Sign:
      return select(is_nan(a), a, map(DMLX_ELEMENTWISE(ELEMENT_WISE_SIGN), {a}));
    case Op::Expm1:
      return exp_minus_one(a);
    case Op::Log1p:
      return log_one_plus(a);
    case Op::Sinh:
      return hyperbolic_sine(a);
    case Op::Cosh:
      return hyperbolic_cosine(a);
    case Op::Asinh:
      return inverse_sinh(a);
    case Op::Acosh:
      return inverse_cosh(a);
    case Op::Atanh:
      return inverse_tanh(a);
    case Op::Atan2:
      return arc_tangent(a, b);
    case Op::Power:
      return power(a, b);
    case Op::Fmod:
      return truncated_remainder(a, b);
    case Op::Remainder:
    case Op::FloorDivide:
      return floored(op, a, b);
    default:
      fail(ErrorKind::Unsupported, "it has no {} for floats", op);
  }
}

}  // namespace dmlx::directml
