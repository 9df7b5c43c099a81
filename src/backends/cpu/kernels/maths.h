// Float32 functions of one vector. The polynomials are minimax fits of the relative error over the
// stated ranges; docs/cpu.md gives each function's error bound.
#pragma once

#include "backends/cpu/kernels/simd.h"

namespace dmlx::cpu::DMLX_ISA {

// The coefficients run from the highest power down.
template <class... Rest>
DMLX_INLINE Vec polynomial(Vec x, float first, Rest... rest) {
  Vec value = splat(first);
  ((value = value * x + rest), ...);
  return value;
}

DMLX_INLINE Vec abs(Vec x) { return bit_cast<Vec>(bit_cast<Bits>(x) & 0x7fffffff); }

DMLX_INLINE Vec with_sign_of(Vec sign, Vec x) {
  return bit_cast<Vec>(bit_cast<Bits>(abs(x)) | (bit_cast<Bits>(sign) & 0x80000000));
}

// Floats from 2^23 on are whole, so adding 2^23 rounds.
DMLX_INLINE Vec rint(Vec x) {
  return abs(x) < 0x1p23F ? with_sign_of(x, abs(x) + 0x1p23F - 0x1p23F) : x;
}
DMLX_INLINE Vec floor(Vec x) { return rint(x) > x ? rint(x) - 1 : rint(x); }
DMLX_INLINE Vec ceil(Vec x) { return -floor(-x); }
DMLX_INLINE Vec trunc(Vec x) { return with_sign_of(x, floor(abs(x))); }

// Added to a float below 2^22, this leaves the nearest integer in the low bits of the sum.
inline constexpr float kRounder = 0x1.8p23F;
// ln 2, in a part whose small multiples are exact and the rest.
inline constexpr float kLn2High = 0x1.62e4p-1F;
inline constexpr float kLn2Low = 1.42860677e-6F;

// exp(x) = 2^n (1 + fraction), where x = n ln 2 + r and |r| <= ln 2 / 2.
struct Exponential {
  Ints n;
  Vec whole;  // n as a float
  Vec fraction;

  DMLX_INLINE explicit Exponential(Vec x) {
    const Vec shifted = x * 1.44269502F + kRounder;
    whole = shifted - kRounder;
    const Vec r = x - whole * kLn2High - whole * kLn2Low;
    n = bit_cast<Ints>(bit_cast<Bits>(shifted) - bit_cast<uint32_t>(kRounder));
    fraction =
        r * r * polynomial(r, 0.00139464787F, 0.00836660154F, 0.0416662805F, 0.166665435F, 0.5F) +
        r;
  }
};

DMLX_INLINE Vec power_of_two(Ints n) { return bit_cast<Vec>((bit_cast<Bits>(n) + 127) << 23); }

// For x <= 0. A result that would be subnormal is 0, since those are slow to compute with.
DMLX_INLINE Vec decay(Vec x) {
#ifdef __AVX512F__
  const Exponential parts(x);
  const __mmask16 normal = _mm512_cmp_ps_mask(x, splat(-87.F), _CMP_NLT_UQ);
  return _mm512_maskz_scalef_ps(normal, parts.fraction + 1, parts.whole);
#else
  const Exponential parts(at_least(x, splat(-87.F)));
  const Vec scale = x < -87.F ? Vec{} : power_of_two(parts.n);
  return parts.fraction * scale + scale;
#endif
}

// 2^n comes in two factors, to reach both the subnormals and infinity.
DMLX_INLINE Vec exp(Vec x) {
  const Exponential parts(at_most(at_least(x, splat(-104.F)), splat(89.F)));
  const Ints half = parts.n >> 1;
  const Vec rest = x < -104.F ? Vec{} : power_of_two(parts.n - half);
  return (parts.fraction + 1) * power_of_two(half) * rest;
}

// For x from -87 to 89. Halving keeps 2^n finite.
DMLX_INLINE Vec bounded_expm1(Vec x) {
  const Exponential parts(x);
  const Vec half = power_of_two(parts.n - 1);
  return (parts.fraction * half + (half - 0.5F)) * 2;
}

DMLX_INLINE Vec expm1(Vec x) {
  return abs(x) < 0x1p-25F ? x : bounded_expm1(at_most(at_least(x, splat(-20.F)), splat(89.F)));
}

DMLX_INLINE Vec tanh(Vec x) {
  const Vec grown = bounded_expm1(2 * at_most(abs(x), splat(10.F)));
  return with_sign_of(x, grown / (grown + 2));
}

DMLX_INLINE Vec sigmoid(Vec x) {
  const Vec small = decay(-abs(x));
  return (x < 0 ? small : splat(1)) / (1 + small);
}

// x = 2^n (1 + f) with 1 + f between sqrt(1/2) and sqrt(2). With s = f / (2 + f),
// log(1 + f) = 2 atanh(s) = f - s (f - 2/3 s^2 - 2/5 s^4 - ...).
DMLX_INLINE Vec log(Vec x) {
  constexpr uint32_t kRootHalf = 0x3f3504f3;
  const Ints subnormal = x < 0x1p-126F;
  const Bits bits = bit_cast<Bits>(subnormal ? x * 0x1p23F : x) - kRootHalf;
  const Vec n = __builtin_convertvector((bit_cast<Ints>(bits) >> 23) - (subnormal & 23), Vec);
  const Vec f = bit_cast<Vec>((bits & 0x7fffff) + kRootHalf) - 1;
  const Vec s = f / (2 + f);
  const Vec series = s * s * polynomial(s * s, 2.F / 9, 2.F / 7, 2.F / 5, 2.F / 3);
  const Vec value = n * kLn2High + (f + (n * kLn2Low - s * (f - series)));
  const Vec outside = x == 0 ? splat(-kInfinity) : splat(__builtin_nanf(""));
  return x > 0 ? (x < kInfinity ? value : x) : outside;
}

// The second term restores what rounding 1 + x lost.
DMLX_INLINE Vec log1p(Vec x) {
  const Vec u = 1 + x;
  const Vec lost = (x - (u - 1)) / u;
  return u == 1 ? x : log(u) + (is_nan(lost) ? Vec{} : lost);
}

// x - turns * pi, with pi in parts whose products with `turns` lose nothing.
#if defined(__FMA__) || defined(__aarch64__)
inline constexpr float kLargestAngle = 0x1p16F;
DMLX_INLINE Vec less_half_turns(Vec x, Vec turns) {
  const auto minus = [&](Vec from, float part)
                         DMLX_LAMBDA { return fused(turns, splat(-part), from); };
  return minus(minus(minus(x, 0x1.921fb6p+1F), -0x1.777a5cp-24F), -0x1.ee59dap-49F);
}
#else
inline constexpr float kLargestAngle = 384;
DMLX_INLINE Vec less_half_turns(Vec x, Vec turns) {
  return x - turns * 0x1.922p+1F + turns * 0x1.2aeep-17F + turns * 0x1.e974p-34F -
         turns * 0x1.1a62p-53F;
}
#endif

// sin(x) = (-1)^k sin(x - k pi), and cos(x) = (-1)^k sin(x - (k - 1/2) pi). The polynomial covers
// |r| <= 1.6. Angles too large to reduce here go to the C library.
template <bool kCosine>
DMLX_INLINE Vec wave(Vec x) {
  const Vec shifted = (kCosine ? x * 0.318309873F + 0.5F : x * 0.318309873F) + kRounder;
  const Vec r = less_half_turns(x, shifted - kRounder - (kCosine ? 0.5F : 0.F));
  const Vec series =
      polynomial(r * r, 2.60017032e-06F, -0.00019807159F, 0.00833303481F, -0.166666582F);
  const Vec sine = r * r * r * series + r;
  Vec value = bit_cast<Vec>(bit_cast<Bits>(sine) ^ (bit_cast<Bits>(shifted) << 31));
  if (__builtin_expect(any_above(abs(x), kLargestAngle), 0)) {
    for (int lane = 0; lane < kLanes; ++lane) {
      if (__builtin_fabsf(x[lane]) <= kLargestAngle) continue;
      value[lane] = kCosine ? __builtin_cosf(x[lane]) : __builtin_sinf(x[lane]);
    }
  }
  return kCosine ? value : (x == 0 ? x : value);
}
DMLX_INLINE Vec sin(Vec x) { return wave<false>(x); }
DMLX_INLINE Vec cos(Vec x) { return wave<true>(x); }

inline constexpr float kLargestDeviation = 13.3F;

// The chance that a standard normal exceeds t, for t from 0 to kLargestDeviation:
// exp(-t^2 / 2) u P(u), where u = 1 / (1 + 0.3 t).
DMLX_INLINE Vec normal_tail(Vec t) {
  const Vec u = 1 / (1 + 0.3F * t);
  return decay(-0.5F * t * t) * u *
         polynomial(u, 0.0360364579F, -0.158714205F, 0.208965525F, -0.0560966544F, 0.129843786F,
                    0.0995229632F, 0.120816909F, 0.119625166F);
}

DMLX_INLINE Vec gelu(Vec x) {
  const Vec t = at_most(abs(x), splat(kLargestDeviation));
  // The first term is max(x, 0), except that -infinity gives NaN, as x times its share of 0 does.
  return (x - at_most(x, Vec{})) - t * normal_tail(t);
}

DMLX_INLINE Vec erf(Vec x) {
  const Vec size = at_most(abs(x), splat(4.F));
  const Vec inner = size * polynomial(size * size, -0.00056314189F, 0.00491755083F, -0.0267113112F,
                                      0.112801798F, -0.37612325F, 0.128379121F) +
                    size;
  return with_sign_of(x, size < 1 ? inner : 1 - 2 * normal_tail(size * 1.41421354F));
}

}  // namespace dmlx::cpu::DMLX_ISA
