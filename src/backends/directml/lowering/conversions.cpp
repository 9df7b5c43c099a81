// CAST is trusted only with values that the target type can hold (rule 85). It knows neither
// bfloat16 nor, for our purposes, float64: those are taken apart and put together as integers.
#include <cmath>

#include "backends/directml/lowering/operators.h"

namespace dmlx::directml {
namespace {

constexpr int kFloat64Fraction = 52;
constexpr int kFloat64Bias = 1023;
constexpr uint64_t kFloat64Unit = uint64_t{1} << kFloat64Fraction;
constexpr uint64_t kFloat64Infinity = 0x7FF * kFloat64Unit;

Value cast(const Value& x, DType dtype) {
  return x.dtype == dtype ? x : map(DMLX_ELEMENTWISE(CAST), {x}, dtype);
}

Value without_sign(const Value& x) {
  const Value word = as_unsigned(x);
  return word & bits(word, ~uint64_t{0} >> (65 - bit_width(x.dtype)));
}

Value with_sign(const Value& negative, const Value& word) {
  return select(negative, word | sign_bit(word), word);
}

// word / 2^count to the nearest even integer, for a count of at least 1 and a clear top bit.
Value shift_rounding(const Value& word, const Value& count) {
  const Value half = 1 << (count - 1);
  return (word + (half - 1) + ((word >> count) & 1)) >> count;
}

Value integer_to_integer(const Value& x, DType dtype) {
  if (item_size(dtype) <= item_size(x.dtype)) return reinterpret(x, dtype);
  const bool is_signed = is_signed_integer(x.dtype);
  // Some GPUs cast wrongly from 16 to 64 bits (rule 93).
  const Value from = item_size(x.dtype) == 2 ? cast(x, integer_type(4, is_signed)) : x;
  return reinterpret(cast(from, integer_type(item_size(dtype), is_signed)), dtype);
}

Value float32_to_bfloat16(const Value& x) {
  const Value word = as_unsigned(x);
  const Value nearest = (word + 0x7FFF + ((word >> 16) & 1)) >> 16;
  return reinterpret(select(is_nan(x), 0x7FC0, nearest), DType::BFloat16);
}

// CAST may round toward zero and saturate (rule 102), so it gets only values that float16 holds.
// With 2^e as x's leading digit, clamped to float16's exponents, the last digit is 2^(e - 10).
Value float32_to_float16(const Value& x) {
  if (x.network->allows_rough_halves()) return cast(x, DType::Float16);
  constexpr double kExponentUnit = 1 << 23;
  const auto power_bits = [](int exponent) { return (127 + exponent) * kExponentUnit; };
  const Value leading =
      smaller(larger(as_unsigned(x) & 0x7F800000, power_bits(-14)), power_bits(15));
  const Value per_digit = reinterpret(power_bits(10) + power_bits(0) - leading, DType::Float32);
  const Value digits = rounded(x * per_digit, DML_ROUNDING_MODE_HALVES_TO_NEAREST_EVEN);
  // Raised by 2^112, a result overflows float32 just where it would overflow float16.
  const Value raised_digit = reinterpret(leading + (112 - 10) * kExponentUnit, DType::Float32);
  return cast(digits * raised_digit * std::ldexp(1, -112), DType::Float16);
}

Value float32_to_float64(const Value& x) {
  constexpr int kRebias = kFloat64Bias - 127;
  const Value size = without_sign(x);
  // A denormal is its fraction, read as an integer, times 2^-149.
  const Value denormal = size < 0x00800000;
  const Value normal = select(denormal, as_unsigned(cast(size, DType::Float32)), size);
  const Value finite_rebias = select(denormal, kRebias - 149, number(size, kRebias));
  const Value rebias =
      select(equal(size, 0), 0, select(size < 0x7F800000, finite_rebias, 2047 - 255));
  const Value wide = (cast(normal, DType::UInt64) << (kFloat64Fraction - 23)) +
                     (cast(rebias, DType::UInt64) << kFloat64Fraction);
  return reinterpret(with_sign(as_signed(x) < 0, wide), DType::Float64);
}

Value integer_to_float64(const Value& x) {
  const Value wide = integer_to_integer(x, integer_type(8, is_signed_integer(x.dtype)));
  Value digits = magnitude(wide);
  Value exponent = number(digits, kFloat64Bias + 62);  // the leading digit will add 1
  for (int count = 32; count > 0; count /= 2) {
    const Value room = digits < std::ldexp(1, 64 - count);
    digits = select(room, digits << count, digits);
    exponent = select(room, exponent - count, exponent);
  }
  const Value fraction = shift_rounding((digits >> 1) | (digits & 1), number(digits, 10));
  const Value size = select(equal(digits, 0), 0, (exponent << kFloat64Fraction) + fraction);
  return reinterpret(is_signed_integer(x.dtype) ? with_sign(wide < 0, size) : size, DType::Float64);
}

Value significand(const Value& size) {
  return (size & bits(size, kFloat64Unit - 1)) | bits(size, kFloat64Unit);
}

Value float64_to_float(const Value& x, DType dtype) {
  const int fraction_bits = dtype == DType::Float32 ? 23 : dtype == DType::Float16 ? 10 : 7;
  const int bias = dtype == DType::Float16 ? 15 : 127;
  const double infinity = std::ldexp(2 * bias + 1, fraction_bits);
  const int least_normal = kFloat64Bias - bias + 1;

  const Value size = without_sign(x);
  const Value exponent = size >> kFloat64Fraction;
  const Value raised = larger(exponent, least_normal);  // denormals lose the difference in digits
  const Value count = smaller(raised - exponent + (kFloat64Fraction - fraction_bits), 63);
  const Value finite =
      ((raised - least_normal) << fraction_bits) + shift_rounding(significand(size), count);
  const Value narrow =
      select(bits(size, kFloat64Infinity) < size, infinity + std::ldexp(1, fraction_bits - 1),
             smaller(finite, infinity));
  const Value word = reinterpret(narrow, integer_type(item_size(dtype), false));
  return reinterpret(with_sign(as_signed(x) < 0, word), dtype);
}

Value float64_to_integer(const Value& x, DType dtype) {
  constexpr int kWhole = kFloat64Bias + kFloat64Fraction;  // the exponent whose last digit is 1
  const Value size = without_sign(x);
  const Value exponent = size >> kFloat64Fraction;
  const Value left = smaller(larger(exponent, kWhole) - kWhole, 63);
  const Value right = smaller(kWhole - smaller(exponent, kWhole), 63);
  return reinterpret(negated_where(as_signed(x) < 0, (significand(size) << left) >> right), dtype);
}

Value to_float32(const Value& x) {
  if (x.dtype != DType::BFloat16) return cast(x, DType::Float32);
  return reinterpret(cast(as_unsigned(x), DType::UInt32) << 16, DType::Float32);
}

Value from_float32(const Value& x, DType dtype) {
  if (dtype == DType::BFloat16) return float32_to_bfloat16(x);
  if (dtype == DType::Float64) return float32_to_float64(x);
  if (dtype == DType::Float16) return float32_to_float16(x);
  if (dtype == DType::Float32) return x;
  const Value whole = rounded(x, DML_ROUNDING_MODE_TOWARD_ZERO);
  return reinterpret(cast(whole, item_size(dtype) < 4 ? DType::Int32 : dtype), dtype);
}

}  // namespace

Value convert(const Value& x, DType dtype) {
  if (x.dtype == dtype) return x;
  if (dtype == DType::Bool) return 0 < (is_float(x.dtype) ? without_sign(x) : as_unsigned(x));
  if (x.dtype == DType::Bool) return convert(as_unsigned(x), dtype);
  if (x.dtype == DType::Float64) {
    return is_float(dtype) ? float64_to_float(x, dtype) : float64_to_integer(x, dtype);
  }
  if (is_integer(x.dtype) && is_integer(dtype)) return integer_to_integer(x, dtype);
  if (is_integer(x.dtype) && dtype == DType::Float64) return integer_to_float64(x);
  return from_float32(to_float32(x), dtype);
}

Value convert_roughly(const Value& x, DType dtype) {
  return dtype == DType::Float16 ? cast(x, dtype) : convert(x, dtype);
}

Value widen(const Value& x) {
  require(x.dtype != DType::Float64, ErrorKind::Unsupported,
          "it has no float64 arithmetic; convert to float32 first");
  if (item_size(x.dtype) >= 4) return x;
  return convert(x,
                 is_float(x.dtype) ? DType::Float32 : integer_type(4, is_signed_integer(x.dtype)));
}

Value native(const Value& x) {
  return x.dtype == DType::BFloat16 || x.dtype == DType::Float64 ? widen(x) : x;
}

}  // namespace dmlx::directml
