// Arithmetic on `Real` with NumPy's results. It follows float32.slang or float64.slang.
//
// Vulkan lets division and square roots be a few units off, and lets `fma` round twice. So exact
// products here come from splitting the factors in halves, which holds on every driver.

import elements;

static const Bits SIGN = Bits(1) << (WIDTH - 1);
static const Bits HIDDEN_BIT = Bits(1) << FRACTION_BITS;
static const Bits INFINITE_BITS = SIGN - HIDDEN_BIT;

Bits bits_of(Real x) { return bit_cast<Bits>(x); }
Real from_bits(Bits bits) { return bit_cast<Real>(bits); }
Real infinity() { return from_bits(INFINITE_BITS); }
Real not_a_number() { return from_bits(INFINITE_BITS | HIDDEN_BIT >> 1); }
bool is_finite(Real x) { return abs(x) < infinity(); }
bool is_zero(Real x) { return (bits_of(x) & ~SIGN) == 0; }  // even where denormals are flushed
bool has_sign(Real x) { return (bits_of(x) & SIGN) != 0; }
Real with_sign(Real x, Real of) { return from_bits(bits_of(x) & ~SIGN | bits_of(of) & SIGN); }
Real power_of_two(int n) { return from_bits(Bits(n + BIAS) << FRACTION_BITS); }

// x * 2^n, for an n of up to twice the exponent's range.
Real scaled(Real x, int n) { return x * power_of_two(n >> 1) * power_of_two(n - (n >> 1)); }

// The leading half of x's digits.
Real head(Real x) { return from_bits(bits_of(x) & ~((Bits(1) << (FRACTION_BITS / 2 + 1)) - 1)); }

// c - a * b without rounding the product, for a c close to it.
Real residual(Real c, Real a, Real b) {
  let a_head = head(a);
  let b_head = head(b);
  let a_tail = a - a_head;
  let b_tail = b - b_head;
  return fma(-a_tail, b_tail, fma(-a_tail, b_head, fma(-a_head, b_tail, fma(-a_head, b_head, c))));
}

// Whether a residual against x neither overflows nor underflows.
bool is_moderate(Real x) {
  return abs(x) > power_of_two(2 * FRACTION_BITS + 2 - BIAS) && abs(x) < power_of_two(BIAS);
}

// |x| = digits * 2^(exponent - BIAS - FRACTION_BITS), for a finite x.
uint64_t digits_of(Real x, out int exponent) {
  let field = int((bits_of(x) & ~SIGN) >> FRACTION_BITS);
  exponent = max(field, 1);
  return uint64_t(bits_of(x) & HIDDEN_BIT - 1 | (field == 0 ? Bits(0) : HIDDEN_BIT));
}

public Real op_negative(Real x) { return from_bits(bits_of(x) ^ SIGN); }
public Real op_abs(Real x) { return from_bits(bits_of(x) & ~SIGN); }
public Real op_sign(Real x) { return isnan(x) ? x : is_zero(x) ? Real(0) : with_sign(1, x); }
public Real op_floor(Real x) { return floor(x); }
public Real op_ceil(Real x) { return with_sign(ceil(x), x); }
public Real op_trunc(Real x) { return with_sign(trunc(x), x); }
public Real op_rint(Real x) { return with_sign(round_to_even(x), x); }
public Real op_add(Real a, Real b) { return a + b; }
public Real op_subtract(Real a, Real b) { return a - b; }
public Real op_multiply(Real a, Real b) { return a * b; }
public Real op_maximum(Real a, Real b) { return select(a > b || isnan(a), a, b); }
public Real op_minimum(Real a, Real b) { return select(a < b || isnan(a), a, b); }
public Real multiply_add(Real a, Real b, Real c) { return fma(a, b, c); }

// One Newton step makes a quotient that can be exact, such as 6 / 3, exact.
public Real op_divide(Real a, Real b) {
  // The reciprocal of a huge divisor would be flushed to zero.
  let shrink = select(abs(b) > power_of_two(BIAS - 2), Real(0.25), Real(1));
  a *= shrink;
  b *= shrink;
  let rough = a / b;
  let refines = is_moderate(a) & is_moderate(b) & is_moderate(rough);
  return select(refines, rough + residual(a, rough, b) / b, rough);
}

public Real op_sqrt(Real x) {
  if (x < 0) return not_a_number();
  if (x == 0 || !is_finite(x)) return x;
  let rough = sqrt(x);
  return select(is_moderate(x), rough + residual(x, rough, rough) / (2 * rough), rough);
}

// Exact: long division of the digits.
public Real op_fmod(Real a, Real b) {
  if (!is_finite(a) || isnan(b) || is_zero(b)) return not_a_number();
  if (bits_of(op_abs(a)) < bits_of(op_abs(b))) return a;
  int high, low;
  let divisor = digits_of(b, low);
  var rest = digits_of(a, high);
  do {
    let shift = min(high - low, 63 - FRACTION_BITS);
    rest = (rest << shift) % divisor;
    high -= shift;
  } while (high > low);
  return with_sign(scaled(Real(Bits(rest)), low - BIAS - FRACTION_BITS), a);
}

public Real op_remainder(Real a, Real b) {
  let rest = op_fmod(a, b);
  if (rest == 0) return with_sign(0, b);
  return has_sign(rest) != has_sign(b) ? rest + b : rest;
}

public Real op_floor_divide(Real a, Real b) {
  if (b == 0) return a / b;
  let rest = op_fmod(a, b);
  var whole = op_divide(a - rest, b);
  if (rest != 0 && has_sign(rest) != has_sign(b)) whole -= 1;
  if (whole == 0) return from_bits((bits_of(a) ^ bits_of(b)) & SIGN);
  let below = floor(whole);
  return whole - below > 0.5 ? below + 1 : below;
}
