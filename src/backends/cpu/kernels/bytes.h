// Vectors of 8-bit integers: moving them, and summing their products.
#pragma once

#include "backends/cpu/kernels/simd.h"

namespace dmlx::cpu::DMLX_ISA {

inline constexpr int64_t kBytesInVector = 4 * kLanes;

#ifdef __AVX512F__
#define DMLX_X86(name) _mm512_##name
using Native = __m512i;
#elif defined(__AVX2__)
#define DMLX_X86(name) _mm256_##name
using Native = __m256i;
#elif defined(__x86_64__)
#define DMLX_X86(name) _mm_##name
using Native = __m128i;
#endif

// These two touch only `count` bytes, from 1 to kBytesInVector. The other bytes are zero.
DMLX_INLINE Bits load_first_bytes(const void* from, int64_t count) {
#ifdef __AVX512F__
  return bit_cast<Bits>(_mm512_maskz_loadu_epi8(~uint64_t{0} >> (64 - count), from));
#else
  if (count == kBytesInVector) return load<Bits>(from);
  Bits bytes = {};
  __builtin_memcpy(&bytes, from, count);
  return bytes;
#endif
}

DMLX_INLINE void store_first_bytes(void* to, Bits bytes, int64_t count) {
#ifdef __AVX512F__
  _mm512_mask_storeu_epi8(to, ~uint64_t{0} >> (64 - count), bit_cast<Native>(bytes));
#else
  if (count == kBytesInVector) return store(to, bytes);
  if (count == kBytesInVector / 2) {
    __builtin_memcpy(to, &bytes, kBytesInVector / 2);
  } else {
    __builtin_memcpy(to, &bytes, count);
  }
#endif
}

// One byte for each of the first `lanes` lanes.
template <class Byte>
DMLX_INLINE Ints load_bytes(const Byte* from, int64_t lanes) {
  [[maybe_unused]] constexpr bool kSigned = Byte(-1) < 0;
#ifdef __AVX512F__
  const __m128i packed = _mm_maskz_loadu_epi8(static_cast<__mmask16>((1U << lanes) - 1), from);
  return bit_cast<Ints>(kSigned ? _mm512_maskz_cvtepi8_epi32(0xffff, packed)
                                : _mm512_maskz_cvtepu8_epi32(0xffff, packed));
#else
  Byte bytes[kLanes] = {};
  if (lanes == kLanes) {
    __builtin_memcpy(bytes, from, kLanes);
  } else {
    __builtin_memcpy(bytes, from, lanes);
  }
#ifdef __AVX2__
  const __m128i packed = _mm_cvtsi64_si128(load<int64_t>(bytes));
  return bit_cast<Ints>(kSigned ? _mm256_cvtepi8_epi32(packed) : _mm256_cvtepu8_epi32(packed));
#else
  return Ints{bytes[0], bytes[1], bytes[2], bytes[3]};
#endif
#endif
}

// To the nearest integer, and to the even one of two.
DMLX_INLINE Ints to_nearest(Vec x) {
#ifdef __AVX512F__
  return bit_cast<Ints>(_mm512_maskz_cvtps_epi32(0xffff, x));
#elif defined(__x86_64__)
  return bit_cast<Ints>(DMLX_X86(cvtps_epi32)(x));
#else
  return bit_cast<Ints>(vcvtnq_s32_f32(bit_cast<float32x4_t>(x)));
#endif
}

// Gives a value whose nearest integer is that of x / divisor, limited to two whole bounds.
//
// A division takes as long as some twenty multiplications. But the product with the rounded
// reciprocal, corrected once by its remainder, is the same quotient bit for bit, as long as nothing
// overflows or is subnormal.
class Quotient {
 public:
  DMLX_INLINE Quotient(float divisor, float low, float high)
      : divisor_(divisor),
        reciprocal_(1 / divisor),
        multiplies_(kHasFma && divisor > 0x1p-80F && divisor < 0x1p80F),
        low_(multiplies_ ? low * divisor : low),
        high_(multiplies_ ? high * divisor : high) {}

  template <int kVectors>
  DMLX_INLINE void apply(Vec (&x)[kVectors]) const {
    const auto map = [&](const auto& function) DMLX_LAMBDA {
      DMLX_UNROLL
      for (Vec& value : x) value = function(value);
    };
    if (!multiplies_) map([&](Vec value) DMLX_LAMBDA { return value / divisor_; });
    map([&](Vec value) DMLX_LAMBDA { return at_most(at_least(value, splat(low_)), splat(high_)); });
    if (!multiplies_ || divisor_ == 1) return;
    map([&](Vec value) DMLX_LAMBDA {
      const Vec guess = value * reciprocal_;
      return fused(fused(guess, splat(-divisor_), value), splat(reciprocal_), guess);
    });
  }

 private:
  float divisor_;
  float reciprocal_;
  bool multiplies_;
  float low_;
  float high_;
};

// The lanes of four vectors in turn, raised by `rise` and limited to 0 to 255.
DMLX_INLINE Bits narrow_to_bytes(Ints a, Ints b, Ints c, Ints d, int16_t rise) {
#ifdef __x86_64__
  const auto halves = [=](Ints x, Ints y) DMLX_LAMBDA {
    const Native both = DMLX_X86(packs_epi32)(bit_cast<Native>(x), bit_cast<Native>(y));
    return DMLX_X86(adds_epi16)(both, DMLX_X86(set1_epi16)(rise));
  };
  // Packing works within each 128 bits.
  const auto mixed = bit_cast<Bits>(DMLX_X86(packus_epi16)(halves(a, b), halves(c, d)));
#ifdef __AVX512F__
  return __builtin_shufflevector(mixed, mixed, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11,
                                 15);
#elif defined(__AVX2__)
  return __builtin_shufflevector(mixed, mixed, 0, 4, 1, 5, 2, 6, 3, 7);
#else
  return mixed;
#endif
#else
  const auto halves = [=](Ints x, Ints y) DMLX_LAMBDA {
    const int16x8_t both =
        vqmovn_high_s32(vqmovn_s32(bit_cast<int32x4_t>(x)), bit_cast<int32x4_t>(y));
    return vqaddq_s16(both, vdupq_n_s16(rise));
  };
  return bit_cast<Bits>(vqmovun_high_s16(vqmovun_s16(halves(a, b)), halves(c, d)));
#endif
}

// rint(x) + zero for up to four vectors, limited to the range of a byte. No x may reach 2^31.
template <int kVectors>
DMLX_INLINE Bits to_levels(const Vec (&x)[kVectors], int32_t zero, bool is_signed) {
  const auto level = [&](int j) DMLX_LAMBDA { return to_nearest(x[j % kVectors]); };
  const auto rise = static_cast<int16_t>(zero + (is_signed ? 128 : 0));
  const Bits bytes = narrow_to_bytes(level(0), level(1), level(2), level(3), rise);
  return is_signed ? bytes ^ 0x80808080 : bytes;
}

// The activations of `add_quads` are signed on NEON, whose dot product takes one kind of byte.
#ifdef __x86_64__
inline constexpr bool kSignedActivations = false;

// Bytes 0 and 2, or 1 and 3, of each lane as 16-bit values.
DMLX_INLINE Bits unsigned_half(Bits x, int half) { return x >> 8 * half & 0x00ff00ff; }
DMLX_INLINE Bits signed_half(Bits x, int half) {
  using Halves = int16_t __attribute__((vector_size(kBytesInVector)));
  return bit_cast<Bits>(bit_cast<Halves>(half == 0 ? x << 8 : x) >> 8);
}

DMLX_INLINE void add_pairs_of_products(Bits& sum, Bits a, Bits b) {
  sum += bit_cast<Bits>(DMLX_X86(madd_epi16)(bit_cast<Native>(a), bit_cast<Native>(b)));
  __asm__("" : "+v"(sum));  // or the additions are regrouped, and run out of registers
}
#else
inline constexpr bool kSignedActivations = true;
#endif

// Adds to each lane the products of its four activations and four signed weights. `kDots` allows
// VNNI, or NEON's dot product. Without it the bytes are widened, as the x86 instruction for pairs
// of bytes saturates.
template <bool kDots>
DMLX_INLINE void add_quads(Bits& sum, Bits a, Bits weights) {
#ifdef __x86_64__
  if constexpr (!kDots) {
    add_pairs_of_products(sum, unsigned_half(a, 0), signed_half(weights, 0));
    add_pairs_of_products(sum, unsigned_half(a, 1), signed_half(weights, 1));
  } else if constexpr (kLanes == 16) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(weights));
  } else {
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(weights));
  }
#else
  if constexpr (kDots) {
    __asm__(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
            : "+w"(sum)
            : "w"(a), "w"(weights));
  } else {
    const auto x = bit_cast<int8x16_t>(a);
    const auto w = bit_cast<int8x16_t>(weights);
    sum += bit_cast<Bits>(vpaddq_s32(vpaddlq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(w))),
                                     vpaddlq_s16(vmull_high_s8(x, w))));
  }
#endif
}

}  // namespace dmlx::cpu::DMLX_ISA
