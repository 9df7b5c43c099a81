// Vectors of the widest kind that the instruction set has.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#elif defined(__x86_64__)
#include <emmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include <cstdint>

#define DMLX_INLINE inline __attribute__((always_inline))
#define DMLX_LAMBDA __attribute__((always_inline))
// For loops over arrays of vectors, which live in registers only when fully unrolled.
#define DMLX_UNROLL _Pragma("GCC unroll 16")

namespace dmlx::cpu::DMLX_ISA {

#ifdef __AVX512F__
inline constexpr const char* kName = "avx512";
inline constexpr int64_t kLanes = 16;
inline constexpr int kRegisters = 32;
#elif defined(__AVX2__)
inline constexpr const char* kName = "avx2";
inline constexpr int64_t kLanes = 8;
inline constexpr int kRegisters = 16;
#elif defined(__aarch64__)
inline constexpr const char* kName = "neon";
inline constexpr int64_t kLanes = 4;
inline constexpr int kRegisters = 32;
#else
inline constexpr const char* kName = "baseline";
inline constexpr int64_t kLanes = 4;
inline constexpr int kRegisters = 16;
#endif

using Vec = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Bits = uint32_t __attribute__((vector_size(4 * kLanes)));
using Shorts = uint16_t __attribute__((vector_size(2 * kLanes)));

// A product's tile of sums, a row of the panel and a factor must fit the registers.
inline constexpr int kPanelVectors = kRegisters == 32 ? 4 : 2;
inline constexpr bool kHasFma = kRegisters == 32 || kLanes == 8;
inline constexpr float kInfinity = __builtin_inff();

DMLX_INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

template <class To, class From>
DMLX_INLINE To bit_cast(From value) {
  return __builtin_bit_cast(To, value);
}

DMLX_INLINE Vec splat(float value) { return value - Vec{}; }

template <class V = Vec>
DMLX_INLINE V load(const void* from) {
  V value;
  __builtin_memcpy(&value, from, sizeof(V));
  return value;
}

template <class V>
DMLX_INLINE void store(void* to, V value) {
  __builtin_memcpy(to, &value, sizeof(V));
}

// Stops the compiler from loading `value` again for each use.
DMLX_INLINE void keep_in_register(Vec& value) {
#ifdef __x86_64__
  __asm__("" : "+v"(value));
#else
  __asm__("" : "+w"(value));
#endif
}

// Hides a pointer's or an index's history. Otherwise the compiler precomputes every address of an
// unrolled loop, and has to spill them.
template <class T>
DMLX_INLINE void keep_stepping(T& position) {
  __asm__("" : "+r"(position));
}

// Brings floats to the second-level cache.
DMLX_INLINE void prefetch(const float* from, int64_t count) {
  for (int64_t i = 0; i < count; i += 16) __builtin_prefetch(from + i, 0, 2);
}

DMLX_INLINE Ints lane_numbers() {
  static constexpr int32_t kIndices[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<Ints>(kIndices);
}

// Which lanes come before lane `count`.
DMLX_INLINE Ints first_lanes(int64_t count) { return lane_numbers() < static_cast<int32_t>(count); }

// Lane i takes lane `order[i]`.
DMLX_INLINE Vec permuted(Vec x, Ints order) {
#ifdef __AVX512F__
  return _mm512_maskz_permutexvar_ps(0xffff, bit_cast<__m512i>(order), x);
#elif defined(__AVX2__)
  return _mm256_permutevar8x32_ps(x, bit_cast<__m256i>(order));
#else
  return Vec{x[order[0]], x[order[1]], x[order[2]], x[order[3]]};
#endif
}

// Touches only `count` floats, from 0 to kLanes. The other lanes are zero.
DMLX_INLINE Vec load_first(const float* from, int64_t count) {
#ifdef __AVX512F__
  return _mm512_maskz_loadu_ps(static_cast<__mmask16>((1U << count) - 1), from);
#elif defined(__AVX2__)
  if (count == kLanes) return load(from);
  return _mm256_maskload_ps(from, bit_cast<__m256i>(first_lanes(count)));
#else
  if (count == kLanes) return load(from);
  return Vec{count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
#endif
}

DMLX_INLINE void store_first(float* to, Vec value, int64_t count) {
#ifdef __AVX512F__
  _mm512_mask_storeu_ps(to, static_cast<__mmask16>((1U << count) - 1), value);
#elif defined(__AVX2__)
  if (count == kLanes) return store(to, value);
  _mm256_maskstore_ps(to, bit_cast<__m256i>(first_lanes(count)), value);
#else
  if (count == kLanes) return store(to, value);
  if (count > 0) to[0] = value[0];
  if (count > 1) to[1] = value[1];
  if (count > 2) to[2] = value[2];
#endif
}

// Calls `visit(index, lanes)` for each vector of `count` elements. In the main loop `lanes` is the
// constant kLanes, so that `load_first` and `store_first` cost nothing extra there.
template <class Visit>
DMLX_INLINE void for_each_vector(int64_t count, const Visit& visit) {
  int64_t index = 0;
  for (; index + kLanes <= count; index += kLanes) visit(index, kLanes);
  if (index < count) visit(index, count - index);
}

// A NaN in `x` stays.
DMLX_INLINE Vec at_least(Vec x, Vec low) {
#ifdef __AVX512F__
  return _mm512_maskz_max_ps(0xffff, low, x);
#elif defined(__AVX2__)
  return _mm256_max_ps(low, x);
#elif defined(__x86_64__)
  return _mm_max_ps(low, x);
#else
  return low > x ? low : x;
#endif
}

DMLX_INLINE Vec at_most(Vec x, Vec high) {
#ifdef __AVX512F__
  return _mm512_maskz_min_ps(0xffff, high, x);
#elif defined(__AVX2__)
  return _mm256_min_ps(high, x);
#elif defined(__x86_64__)
  return _mm_min_ps(high, x);
#else
  return high < x ? high : x;
#endif
}

DMLX_INLINE Ints is_nan(Vec x) { return x != x; }  // NOLINT(misc-redundant-expression)
// A NaN in either operand stays.
DMLX_INLINE Vec maximum(Vec a, Vec b) { return is_nan(b) ? b : at_least(a, b); }
DMLX_INLINE Vec minimum(Vec a, Vec b) { return is_nan(b) ? b : at_most(a, b); }
DMLX_INLINE Vec add(Vec a, Vec b) { return a + b; }

// a b + c. Where `kHasFma`, it rounds once whatever the compiler's contraction rules.
DMLX_INLINE Vec fused(Vec a, Vec b, Vec c) {
#ifdef __AVX512F__
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__FMA__)
  return _mm256_fmadd_ps(a, b, c);
#elif defined(__aarch64__)
  return bit_cast<Vec>(
      vfmaq_f32(bit_cast<float32x4_t>(c), bit_cast<float32x4_t>(a), bit_cast<float32x4_t>(b)));
#else
  return a * b + c;
#endif
}

DMLX_INLINE Vec sqrt(Vec x) {
#ifdef __AVX512F__
  return _mm512_maskz_sqrt_ps(0xffff, x);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(x);
#elif defined(__x86_64__)
  return _mm_sqrt_ps(x);
#else
  return bit_cast<Vec>(vsqrtq_f32(bit_cast<float32x4_t>(x)));
#endif
}

// Whether any lane of `a` is greater than `limit`.
DMLX_INLINE bool any_above(Vec a, float limit) {
#ifdef __AVX512F__
  return _mm512_cmp_ps_mask(a, splat(limit), _CMP_GT_OQ) != 0;
#elif defined(__AVX2__)
  return _mm256_movemask_ps(bit_cast<Vec>(a > limit)) != 0;
#elif defined(__x86_64__)
  return _mm_movemask_ps(bit_cast<Vec>(a > limit)) != 0;
#else
  return vmaxvq_u32(bit_cast<uint32x4_t>(a > limit)) != 0;
#endif
}

// Lane i takes lane i ^ kFlip.
template <int kFlip>
DMLX_INLINE Vec swap_lanes(Vec x) {
#define DMLX_FOUR(i) (i) ^ kFlip, ((i) + 1) ^ kFlip, ((i) + 2) ^ kFlip, ((i) + 3) ^ kFlip
#ifdef __AVX512F__
  return __builtin_shufflevector(x, x, DMLX_FOUR(0), DMLX_FOUR(4), DMLX_FOUR(8), DMLX_FOUR(12));
#elif defined(__AVX2__)
  return __builtin_shufflevector(x, x, DMLX_FOUR(0), DMLX_FOUR(4));
#else
  return __builtin_shufflevector(x, x, DMLX_FOUR(0));
#endif
#undef DMLX_FOUR
}

// Every lane of the result combines all the lanes of `x`.
template <Vec (*kCombine)(Vec, Vec), int kFlip = kLanes / 2>
DMLX_INLINE Vec across_lanes(Vec x) {
  x = kCombine(x, swap_lanes<kFlip>(x));
  if constexpr (kFlip > 1) return across_lanes<kCombine, kFlip / 2>(x);
  return x;
}

// The lanes of the first (or second) halves of a and b, alternating.
template <int kHalf>
DMLX_INLINE Vec interleave(Vec a, Vec b) {
  constexpr int kA = kHalf * kLanes / 2;
  constexpr int kB = kA + kLanes;
#define DMLX_PAIRS(i) kA + (i), kB + (i), kA + (i) + 1, kB + (i) + 1
#ifdef __AVX512F__
  return __builtin_shufflevector(a, b, DMLX_PAIRS(0), DMLX_PAIRS(2), DMLX_PAIRS(4), DMLX_PAIRS(6));
#elif defined(__AVX2__)
  return __builtin_shufflevector(a, b, DMLX_PAIRS(0), DMLX_PAIRS(2));
#else
  return __builtin_shufflevector(a, b, DMLX_PAIRS(0));
#endif
#undef DMLX_PAIRS
}

// Two neighbouring floats, repeated.
DMLX_INLINE Vec splat_pair(const float* from) {
  using Pairs = uint64_t __attribute__((vector_size(sizeof(Vec))));
  return bit_cast<Vec>(Pairs{} + load<uint64_t>(from));
}

// Lane i of the first half is the sum of lanes 2 i and 2 i + 1.
DMLX_INLINE Vec add_pairs(Vec x) {
  x += swap_lanes<1>(x);
#ifdef __AVX512F__
  return __builtin_shufflevector(x, x, 0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15);
#elif defined(__AVX2__)
  return __builtin_shufflevector(x, x, 0, 2, 4, 6, 1, 3, 5, 7);
#else
  return __builtin_shufflevector(x, x, 0, 2, 1, 3);
#endif
}

}  // namespace dmlx::cpu::DMLX_ISA
