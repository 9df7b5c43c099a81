// Looks each byte of a vector up in a table of 256 bytes. SSE2 has no instruction that helps.
#pragma once

#include "backends/cpu/kernels/bytes.h"

namespace dmlx::cpu::DMLX_ISA {

#ifdef __AVX512F__

// Permutes pairs of entries, as permuting bytes would take a further extension.
class ByteTable {
 public:
  DMLX_INLINE explicit ByteTable(const uint8_t* entries) {
    DMLX_UNROLL
    for (int i = 0; i < 4; ++i) quarters_[i] = load<Native>(entries + 64 * i);
  }

  DMLX_INLINE Bits operator[](Bits indices) const {
    const Native even = low_bytes(bit_cast<Native>(indices));
    const Native odd = low_bytes(_mm512_srli_epi16(bit_cast<Native>(indices), 8));
    return bit_cast<Bits>(
        _mm512_mask_blend_epi8(0xaaaaaaaaaaaaaaaa, even, _mm512_slli_epi16(odd, 8)));
  }

 private:
  // In the low byte of each 16 bits, the entry for that byte.
  DMLX_INLINE Native low_bytes(Native indices) const {
    const auto has = [&](int16_t bit) DMLX_LAMBDA {
      return _mm512_test_epi16_mask(indices, _mm512_set1_epi16(bit));
    };
    const Native places = _mm512_srli_epi16(indices, 1);
    const Native pairs = _mm512_mask_blend_epi16(
        has(128), _mm512_permutex2var_epi16(quarters_[0], places, quarters_[1]),
        _mm512_permutex2var_epi16(quarters_[2], places, quarters_[3]));
    return _mm512_mask_srli_epi16(pairs, has(1), pairs, 8);
  }

  Native quarters_[4];
};

#elif defined(__AVX2__)

// A shuffle reads a row of 16 entries, and gives 0 for a negative index. So as an index is lowered
// by 16 at a time, it gathers from each row of its half up to its own. Rows are kept as their
// differences, which then cancel.
class ByteTable {
 public:
  DMLX_INLINE explicit ByteTable(const uint8_t* entries) {
    DMLX_UNROLL
    for (int i = 0; i < 16; ++i) {
      const __m128i before = i % 8 == 0 ? __m128i{} : load<__m128i>(entries + 16 * (i - 1));
      changes_[i] = _mm256_broadcastsi128_si256(load<__m128i>(entries + 16 * i) ^ before);
    }
  }

  DMLX_INLINE Bits operator[](Bits indices) const {
    auto lowered = bit_cast<Native>(indices & 0x7f7f7f7f);
    Native low = {};
    Native high = {};
    DMLX_UNROLL
    for (int i = 0; i < 8; ++i) {
      low ^= _mm256_shuffle_epi8(changes_[i], lowered);
      high ^= _mm256_shuffle_epi8(changes_[8 + i], lowered);
      lowered = _mm256_sub_epi8(lowered, _mm256_set1_epi8(16));
    }
    return bit_cast<Bits>(_mm256_blendv_epi8(low, high, bit_cast<Native>(indices)));
  }

 private:
  Native changes_[16];
};

#elif defined(__aarch64__)

class ByteTable {
 public:
  DMLX_INLINE explicit ByteTable(const uint8_t* entries) {
    DMLX_UNROLL
    for (int i = 0; i < 4; ++i) quarters_[i] = vld1q_u8_x4(entries + 64 * i);
  }

  // An index outside a quarter leaves its lane alone.
  DMLX_INLINE Bits operator[](Bits indices) const {
    auto lowered = bit_cast<uint8x16_t>(indices);
    uint8x16_t found = {};
    DMLX_UNROLL
    for (int i = 0; i < 4; ++i, lowered -= 64) found = vqtbx4q_u8(found, quarters_[i], lowered);
    return bit_cast<Bits>(found);
  }

 private:
  uint8x16x4_t quarters_[4];
};

#endif

}  // namespace dmlx::cpu::DMLX_ISA
