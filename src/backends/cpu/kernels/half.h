// Conversions between float32 and the two 16-bit floats. Narrowing rounds to nearest even.
#pragma once

#include "backends/cpu/kernels/simd.h"

namespace dmlx::cpu::DMLX_ISA {

DMLX_INLINE Bits zero_extend(Shorts value) {
#ifdef __AVX512F__
  return bit_cast<Bits>(_mm512_maskz_cvtepu16_epi32(0xffff, bit_cast<__m256i>(value)));
#elif defined(__AVX2__)
  return bit_cast<Bits>(_mm256_cvtepu16_epi32(bit_cast<__m128i>(value)));
#else
  return __builtin_convertvector(value, Bits);
#endif
}

struct BFloat16 {
  static DMLX_INLINE Vec widen(Shorts value) { return bit_cast<Vec>(zero_extend(value) << 16); }

  static DMLX_INLINE Shorts narrow(Vec value) {
    const Bits bits = bit_cast<Bits>(value);
    const Bits rounded = bits + 0x7fff + ((bits >> 16) & 1);
    const Bits quiet = bits | 0x400000;
    return __builtin_convertvector(((bits & 0x7fffffff) > 0x7f800000 ? quiet : rounded) >> 16,
                                   Shorts);
  }
};

struct Float16 {
#ifdef __AVX512F__
  static DMLX_INLINE Vec widen(Shorts value) {
    return _mm512_maskz_cvtph_ps(0xffff, bit_cast<__m256i>(value));
  }
  static DMLX_INLINE Shorts narrow(Vec value) {
    return bit_cast<Shorts>(_mm512_maskz_cvtps_ph(0xffff, value, _MM_FROUND_TO_NEAREST_INT));
  }
#elif defined(__AVX2__)
  static DMLX_INLINE Vec widen(Shorts value) { return _mm256_cvtph_ps(bit_cast<__m128i>(value)); }
  static DMLX_INLINE Shorts narrow(Vec value) {
    return bit_cast<Shorts>(_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
  }
#elif defined(__aarch64__)
  static DMLX_INLINE Vec widen(Shorts value) {
    return bit_cast<Vec>(vcvt_f32_f16(bit_cast<float16x4_t>(value)));
  }
  static DMLX_INLINE Shorts narrow(Vec value) {
    return bit_cast<Shorts>(vcvt_f16_f32(bit_cast<float32x4_t>(value)));
  }
#else
  // The exponent biases differ by 112. Below 2^-14 a float16 counts multiples of 2^-24.
  static DMLX_INLINE Vec widen(Shorts value) {
    const Bits bits = zero_extend(value);
    const Ints size = bit_cast<Ints>(bits & 0x7fff);
    const Ints normal = (size << 13) + (size >= 0x7c00 ? 224 << 23 : 112 << 23);
    const Ints subnormal = bit_cast<Ints>(__builtin_convertvector(size, Vec) * 0x1p-24F);
    return bit_cast<Vec>(bit_cast<Bits>(size < 0x400 ? subnormal : normal) | (bits >> 15 << 31));
  }
  static DMLX_INLINE Shorts narrow(Vec value) {
    const Bits bits = bit_cast<Bits>(value);
    const Bits size = bits & 0x7fffffff;
    // Floats from 0.5 to 1 are 2^-24 apart, so this addition does the rounding.
    const Bits subnormal = bit_cast<Bits>(bit_cast<Vec>(size) + 0.5F) - (126U << 23);
    const Bits normal = (size - (112U << 23) + 0xfff + ((size >> 13) & 1)) >> 13;
    const Bits huge = size > 0x7f800000 ? 0x7e00U : 0x7c00U;
    const Bits finite = size < (113U << 23) ? subnormal : normal;
    return __builtin_convertvector((size < (143U << 23) ? finite : huge) | (bits >> 31 << 15),
                                   Shorts);
  }
#endif
};

}  // namespace dmlx::cpu::DMLX_ISA
