// Integer arithmetic that is defined for every operand, where DirectML's is not (rule 84).
#include "backends/directml/lowering/operators.h"

namespace dmlx::directml {
namespace {

// For unsigned operands and a divisor above 0. Long division stands in for the 64-bit DIVIDE that
// comes with level 6_0 (rule 74).
Value unsigned_quotient(Value a, const Value& b) {
  if (item_size(a.dtype) < 8 || a.capabilities().level >= DML_FEATURE_LEVEL_6_0) return a / b;
  Value quotient = number(a, 0);
  for (int digit = 63; digit >= 0; --digit) {
    const Value fits = b <= (a >> digit);
    a = select(fits, a - (b << digit), a);
    quotient = select(fits, quotient | bits(a, uint64_t{1} << digit), quotient);
  }
  return quotient;
}

// Dividing magnitudes needs no special case for the lowest integer over -1.
Value divide(Op op, const Value& a, const Value& b) {
  const Value dividend = magnitude(a);
  const Value divisor = larger(magnitude(b), 1);  // which leaves the remainder 0 for b = 0
  const Value quotient = unsigned_quotient(dividend, divisor);
  const Value rest = dividend - quotient * divisor;
  if (is_unsigned_integer(a.dtype)) {
    return op == Op::FloorDivide ? select(equal(b, 0), 0, quotient) : rest;
  }

  Value truncated = as_signed(negated_where(a < 0, rest));
  if (op == Op::Fmod) return truncated;
  const Value negative = (a ^ b) < 0;
  const Value moves = negative & (0 < rest);
  if (op == Op::Remainder) return select(moves, truncated + b, truncated);
  const Value size = select(moves, quotient + 1, quotient);
  return as_signed(select(equal(b, 0), 0, negated_where(negative, size)));
}

// By squaring, as POW has no 64-bit form and says nothing of overflow. The bits of a negative
// exponent give the right result for the bases 1 and -1.
Value power(const Value& a, const Value& b, int width) {
  const Value exponent = as_unsigned(b);
  Value square = as_unsigned(a);
  Value result = number(square, 1);
  for (int digit = 0; digit < width; ++digit) {
    result = select(0 < (exponent & bits(exponent, uint64_t{1} << digit)), result * square, result);
    square = square * square;
  }
  if (is_unsigned_integer(a.dtype)) return result;
  return as_signed(select((b < 0) & ~equal(magnitude(a), 1), 0, result));
}

Value shift(Op op, const Value& a, const Value& b) {
  const Value count = as_unsigned(b);  // a negative one becomes huge
  const int last = bit_width(a.dtype) - 1;
  const Value in_range = smaller(count, last);
  const Value word = as_unsigned(a);
  if (op == Op::ShiftRight && is_signed_integer(a.dtype)) {
    // Flipping a negative number's bits around a logical shift makes it an arithmetic one.
    const Value flip = 0 - (word >> last);
    return as_signed(((word ^ flip) >> in_range) ^ flip);
  }
  const Value shifted = op == Op::ShiftLeft ? word << in_range : word >> in_range;
  return reinterpret(select(count <= last, shifted, 0), a.dtype);
}

}  // namespace

Value negated_where(const Value& condition, const Value& x) { return select(condition, 0 - x, x); }

Value magnitude(const Value& x) {
  return is_signed_integer(x.dtype) ? negated_where(x < 0, as_unsigned(x)) : x;
}

Value integer_formula(Op op, const std::vector<Value>& operands, int width) {
  const Value& a = operands.front();
  const Value& b = operands.back();
  switch (op) {
    case Op::Negative:
      return 0 - a;
    case Op::Abs:
      return reinterpret(magnitude(a), a.dtype);
    case Op::Sign:
      return is_signed_integer(a.dtype) ? larger(smaller(a, 1), -1) : smaller(a, 1);
    case Op::Add:
      return a + b;
    case Op::Subtract:
      return a - b;
    case Op::Multiply:
      return a * b;
    case Op::FloorDivide:
    case Op::Remainder:
    case Op::Fmod:
      return divide(op, a, b);
    case Op::Power:
      return power(a, b, width);
    case Op::ShiftLeft:
    case Op::ShiftRight:
      return shift(op, a, b);
    default:
      fail(ErrorKind::Unsupported, "it has no {} for integers", op);
  }
}

}  // namespace dmlx::directml
