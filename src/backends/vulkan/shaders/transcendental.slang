// The transcendental functions of `Real`, within a few units in the last place over the whole
// range. It follows real.slang. The built-ins promise far less, and do not exist for float64.

[ForceInline]
Real series<let N : int>(Real coefficients[N], Real x) {
  var sum = coefficients[0];
  [ForceUnroll] for (int i = 1; i < N; ++i) sum = fma(sum, x, coefficients[i]);
  return sum;
}

// exp(x + extra) = 2^n (1 + result). `extra` holds digits that x has no room for.
Real reduced_exp(Real x, Real extra, out int n) {
  let inside = select(x > EXP_LIMIT, EXP_LIMIT, select(x < -EXP_LIMIT, -EXP_LIMIT, x));
  let whole = round_to_even((inside + extra) * LOG2_E);
  let r = fma(-whole, LN2[0], inside) + fma(-whole, LN2[1], extra);
  n = int(whole);
  return fma(r * r, series(EXP_SERIES, r), r);
}

// exp(x + extra) * 2^shift
Real shifted_exp(Real x, Real extra, int shift) {
  int n;
  let rest = reduced_exp(x, extra, n);
  return scaled(1 + rest, n + shift);
}

public Real op_exp(Real x) { return shifted_exp(x, 0, 0); }

public Real op_expm1(Real x) {
  int n;
  let rest = reduced_exp(x, 0, n);
  if (abs(n) > FRACTION_BITS) return scaled(1 + rest, n) - 1;
  return x == 0 ? x : fma(power_of_two(n), rest, power_of_two(n) - 1);
}

// |x| = 2^exponent * result, with the result between sqrt(1/2) and sqrt(2).
Real reduced_log_argument(Real x, out Real exponent) {
  int field;
  let digits = bits_of(Real(Bits(digits_of(x, field))));
  let shifted = digits + (bits_of(1) - bits_of(SQRT_HALF));
  exponent = Real(int(shifted >> FRACTION_BITS) + field - 2 * BIAS - FRACTION_BITS);
  return from_bits((shifted & HIDDEN_BIT - 1) + bits_of(SQRT_HALF));
}

// log(1 + f) = 2 atanh(s) for s = f / (2 + f), and 2 s = f - s f.
public Real op_log(Real x) {
  if (is_zero(x)) return -infinity();
  if (has_sign(x)) return not_a_number();
  if (!is_finite(x)) return x;
  Real exponent;
  let f = reduced_log_argument(x, exponent) - 1;
  let s = f / (2 + f);
  let small = fma(s, fma(s * s, series(LOG_SERIES, s * s), -f), exponent * LN2[1]);
  return fma(exponent, LN2[0], f + small);
}

// The second term makes up for what rounding 1 + x lost.
public Real op_log1p(Real x) {
  let sum = 1 + x;
  if (sum == 1) return x;
  let rough = op_log(sum);
  return is_finite(rough) && x < 1e18 ? rough + (x - (sum - 1)) / sum : rough;
}

// log|x| as the result plus `tail`, with a few more digits than one Real holds.
Real long_log(Real x, out Real tail) {
  Real exponent;
  let f = reduced_log_argument(x, exponent) - 1;
  let divisor = 2 + f;
  let s = f / divisor;
  let s_tail = (residual(f, s, divisor) - s * (f - (divisor - 2))) / divisor;
  let whole = exponent * LN2[0];
  let large = whole + 2 * s;
  let small = ((whole - large) + 2 * s) + exponent * LN2[1] + 2 * s_tail * (1 + s * s) +
              s * s * s * series(LOG_SERIES, s * s);
  let result = large + small;
  tail = (large - result) + small;
  return result;
}

// |x|^y
Real power_of_magnitude(Real x, Real y) {
  if (abs(x) == 1) return 1;
  if (is_zero(x) || !is_finite(x) || !is_finite(y)) {
    return (abs(x) > 1) == (y > 0) ? infinity() : Real(0);
  }
  Real tail;
  let logarithm = long_log(x, tail);
  let product = y * logarithm;
  let extra = y * tail - residual(product, y, logarithm);
  return shifted_exp(product, abs(product) < EXP_LIMIT ? extra : Real(0), 0);
}

public Real op_power(Real x, Real y) {
  if (y == 2) return x * x;
  if (y == 0 || x == 1) return 1;
  if (isnan(x) || isnan(y)) return not_a_number();
  let is_whole = floor(y) == y;
  if (x < 0 && is_finite(x) && !is_whole) return not_a_number();
  let magnitude = power_of_magnitude(x, y);
  return is_whole && floor(y * 0.5) != y * 0.5 ? with_sign(magnitude, x) : magnitude;
}

// Indexing the table would make every thread copy it to slow memory, whatever its angle.
uint two_over_pi_word(int index) {
  uint word = 0;
  [ForceUnroll] for (int i = 0; i < TWO_OVER_PI_WORDS; ++i) {
    word = select(i == index, TWO_OVER_PI[i], word);
  }
  return word;
}

// Payne and Hanek's reduction: the digits of x, times the 192 digits of 2 / pi that decide the
// last two bits of the product's whole part, and its fraction.
Real reduced_large_angle(Real x, out int quadrant) {
  int exponent;
  let digits = digits_of(x, exponent);
  let start = exponent - BIAS - FRACTION_BITS + 94;
  uint64_t carry = 0;
  uint64_t previous = 0;
  uint64_t high = 0;
  uint64_t low = 0;
  uint64_t pair = 0;
  [loop] for (int word = 6; word >= 0; --word) {
    pair = pair >> 32 | uint64_t(two_over_pi_word((start >> 5) + word)) << 32;
    let factor = word == 6 ? 0ull : pair >> (32 - (start & 31)) & 0xffffffffull;
    let part = factor * (digits & 0xffffffffull);
    carry += (part & 0xffffffffull) + previous * (digits >> 32);
    low = low >> 32 | high << 32;
    high = high >> 32 | carry << 32;
    carry = (carry >> 32) + (part >> 32);
    previous = factor;
  }
  quadrant = int((high + (1ull << 61)) >> 62);
  let fraction = Real(int64_t(high << 2)) + Real(int64_t(low >> 1)) * power_of_two(-61);
  return fraction * power_of_two(-65) * PI;
}

// |x| = quadrant * pi / 2 + r. Returns the sine and cosine of r.
vector<Real, 2> reduced_sin_cos(Real x, out int quadrant) {
  let whole = round_to_even(abs(x) * (2 / PI));
  var r = abs(x);
  [ForceUnroll] for (int i = 0; i < 4; ++i) r = fma(-whole, HALF_PI[i], r);
  quadrant = int(whole);
  if (abs(x) > SMALL_ANGLE) r = is_finite(x) ? reduced_large_angle(x, quadrant) : not_a_number();
  let z = r * r;
  return vector<Real, 2>(fma(r * z, series(SIN_SERIES, z), r), fma(z, series(COS_SERIES, z), 1));
}

Real negated_if(bool condition, Real x) { return select(condition, op_negative(x), x); }

public Real op_sin(Real x) {
  int quadrant;
  let both = reduced_sin_cos(x, quadrant);
  return negated_if(((quadrant & 2) != 0) != has_sign(x), (quadrant & 1) == 0 ? both.x : both.y);
}

public Real op_cos(Real x) {
  int quadrant;
  let both = reduced_sin_cos(x, quadrant);
  return negated_if((quadrant + 1 & 2) != 0, (quadrant & 1) == 0 ? both.y : both.x);
}

public Real op_tan(Real x) {
  int quadrant;
  let both = reduced_sin_cos(x, quadrant);
  let is_odd = (quadrant & 1) != 0;
  let ratio = op_divide(is_odd ? both.y : both.x, is_odd ? both.x : both.y);
  return negated_if(is_odd != has_sign(x), ratio);
}

public Real op_atan2(Real y, Real x) {
  if (isnan(x) || isnan(y)) return not_a_number();
  let is_steep = abs(y) > abs(x);
  var t = op_divide(abs(is_steep ? x : y), abs(is_steep ? y : x));
  if (abs(x) == abs(y)) t = x == 0 ? Real(0) : Real(1);
  var angle = fma(t * t * t, series(ATAN_SERIES, t * t), t);
  if (is_steep) angle = PI / 2 - angle;
  return with_sign(has_sign(x) ? PI - angle : angle, y);
}

public Real op_atan(Real x) { return op_atan2(x, Real(1)); }
public Real op_asin(Real x) { return op_atan2(x, op_sqrt((1 - x) * (1 + x))); }
public Real op_acos(Real x) { return op_atan2(op_sqrt((1 - x) * (1 + x)), x); }

// Past 20, exp(-x) is lost beside exp(x) in either precision.
public Real op_sinh(Real x) {
  if (abs(x) > 20) return with_sign(shifted_exp(abs(x), 0, -1), x);
  let e = op_expm1(abs(x));
  return with_sign(0.5 * (e + e / (e + 1)), x);
}

public Real op_cosh(Real x) {
  let half_exp = shifted_exp(abs(x), 0, -1);
  return abs(x) > 20 ? half_exp : half_exp + 0.25 / half_exp;
}

public Real op_tanh(Real x) {
  let e = op_expm1(-2 * abs(x));
  return with_sign(op_divide(e, e + 2), x);
}

// Past 1e9, 1 is lost beside x^2 in either precision.
public Real op_asinh(Real x) {
  let a = abs(x);
  if (a > 1e9) return with_sign(op_log(a) + (LN2[0] + LN2[1]), x);
  return with_sign(op_log1p(a + a * a / (1 + op_sqrt(1 + a * a))), x);
}

public Real op_acosh(Real x) {
  if (x < 1) return not_a_number();
  if (x > 1e9) return op_log(x) + (LN2[0] + LN2[1]);
  return op_log1p((x - 1) + op_sqrt((x - 1) * (x + 1)));
}

public Real op_atanh(Real x) {
  if (abs(x) > 1) return not_a_number();
  return with_sign(0.5 * op_log1p(op_divide(2 * abs(x), 1 - abs(x))), x);
}

// erfc(x) exp(x^2), for x >= 0.
Real scaled_erfc(Real x) {
  let t = 2 / (x + 2);
  return t * series(ERFC_SERIES, fma(2, t, -1));
}

// exp(-scale x^2) without rounding the square, for a `scale` that is a power of two.
Real gaussian(Real x, Real scale) {
  let a = select(abs(x) > 40, Real(40), abs(x));
  let a_head = head(a);
  return shifted_exp(-scale * a_head * a_head, scale * (a_head - a) * (a_head + a), 0);
}

public Real op_erf(Real x) {
  if (abs(x) < 1) return x * series(ERF_SERIES, x * x);
  return with_sign(1 - gaussian(x, 1) * scaled_erfc(abs(x)), x);
}

Real gelu_from(Real x, Real tail) { return x * select(x < 0, tail, 1 - tail); }

public Real op_gelu(Real x) {
  return gelu_from(x, 0.5 * gaussian(x, 0.5) * scaled_erfc(abs(x) * SQRT_HALF));
}

// A minimax fit of log2 of the normal distribution's tail. The tail is then within 4e-5 of itself up
// to 5.5, past which only bfloat16 holds it, and within 5e-4 up to 13.
static const Real LOG_TAIL_SERIES[9] = {3.97593607e-08, -2.3452265e-06, 5.95688355e-05,
    -0.000864324247, 0.00807869352, -0.0527335735, -0.460049696, -1.15049119, -1.00005757};

// For a result that is about to be rounded to 16 bits, as is the next.
public Real rough_gelu(Real x) {
  let tail = Real(exp2(float(series(LOG_TAIL_SERIES, abs(x)))));
  return gelu_from(x, select(abs(x) > 13, Real(0), tail));
}

public Real rough_sigmoid(Real x) {
  let e = Real(exp(float(-abs(x))));
  return select(x < 0, e, Real(1)) / (1 + e);
}

public Real op_sigmoid(Real x) {
  let e = op_exp(-abs(x));
  return select(x < 0, e, Real(1)) / (1 + e);
}
