// Attention for a few queries, which reads keys and values once, where they lie and in their type.
#include "graph/attention.h"
#include "backends/cpu/kernels/half.h"
#include "backends/cpu/kernels/table.h"

namespace dmlx::cpu::DMLX_ISA {
namespace {

constexpr int kMostRows = kRegisters == 32 ? 4 : 2;
constexpr int kAtOnce = 4;  // keys, or vectors of a value

struct Floats {
  using Element = float;
  static DMLX_INLINE Vec read(const float* from, int64_t lanes) { return load_first(from, lanes); }
};

template <class Format>
struct Halves {
  using Element = uint16_t;
  static DMLX_INLINE Vec read(const uint16_t* from, int64_t lanes) {
    if (lanes == kLanes) return Format::widen(load<Shorts>(from));
    Shorts part = {};
    __builtin_memcpy(&part, from, 2 * lanes);
    return Format::widen(part);
  }
};

// Lane i has the sum of the lanes of x[i % 4].
DMLX_INLINE Vec sums_of_four(const Vec (&x)[kAtOnce]) {
  const auto fold = [](Vec a, Vec b)
                        DMLX_LAMBDA { return interleave<0>(a, b) + interleave<1>(a, b); };
  Vec sums = fold(fold(x[0], x[2]), fold(x[1], x[3]));
  if constexpr (kLanes > 8) sums += swap_lanes<8 % kLanes>(sums);
  if constexpr (kLanes > 4) sums += swap_lanes<4 % kLanes>(sums);
  return sums;
}

// Asks for the cache lines that will be read a little later.
template <class Element>
DMLX_INLINE void fetch_ahead(const Element* now) {
  constexpr int64_t kBytes = 2048;
  __builtin_prefetch(reinterpret_cast<const char*>(now) + kBytes);
}

template <class Type, int kRows>
void score_rows(const CacheProduct& p, int64_t row) {
  const float* a = p.a + row * p.a_stride;
  const auto* first = static_cast<const typename Type::Element*>(p.cache);
  for (int64_t key = 0; key < p.keys; key += kAtOnce) {
    Vec sums[kRows][kAtOnce] = {};
    for_each_vector(p.width, [&](int64_t i, int64_t lanes) DMLX_LAMBDA {
      DMLX_UNROLL
      for (int k = 0; k < kAtOnce; ++k) {
        const auto* from = first + least(key + k, p.keys - 1) * p.cache_stride + i;
        fetch_ahead(from);
        const Vec part = Type::read(from, lanes);
        DMLX_UNROLL
        for (int r = 0; r < kRows; ++r)
          sums[r][k] += load_first(a + r * p.a_stride + i, lanes) * part;
      }
    });
    DMLX_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Vec scores = sums_of_four(sums[r]);
      __builtin_memcpy(p.c + (row + r) * p.c_stride + key, &scores, 4 * kAtOnce);
    }
  }
}

template <class Type, int kRows, int kVectors>
DMLX_INLINE void mix_columns(const CacheProduct& p, int64_t row, int64_t column, int64_t lanes) {
  const float* a = p.a + row * p.a_stride;
  const auto* from = static_cast<const typename Type::Element*>(p.cache) + column;
  Vec sums[kRows][kVectors] = {};
  for (int64_t key = 0; key < p.keys; ++key, from += p.cache_stride) {
    DMLX_UNROLL
    for (int j = 0; j < kVectors; ++j) {
      fetch_ahead(from + j * kLanes);
      const Vec part = Type::read(from + j * kLanes, lanes);
      DMLX_UNROLL
      for (int r = 0; r < kRows; ++r) sums[r][j] += a[r * p.a_stride + key] * part;
    }
  }
  DMLX_UNROLL
  for (int r = 0; r < kRows; ++r) {
    DMLX_UNROLL
    for (int j = 0; j < kVectors; ++j) {
      store_first(p.c + (row + r) * p.c_stride + column + j * kLanes, sums[r][j], lanes);
    }
  }
}

template <class Type, int kRows>
void mix_rows(const CacheProduct& p, int64_t row) {
  int64_t column = 0;
  for (; column + kAtOnce * kLanes <= p.width; column += kAtOnce * kLanes) {
    mix_columns<Type, kRows, kAtOnce>(p, row, column, kLanes);
  }
  for (; column < p.width; column += kLanes) {
    mix_columns<Type, kRows, 1>(p, row, column, least(kLanes, p.width - column));
  }
}

template <bool kScores, class Type, int kRows = kMostRows>
void over_rows(const CacheProduct& p, int64_t row = 0) {
  for (; row + kRows <= p.rows; row += kRows) {
    if constexpr (kScores) {
      score_rows<Type, kRows>(p, row);
    } else {
      mix_rows<Type, kRows>(p, row);
    }
  }
  if constexpr (kRows > 1) over_rows<kScores, Type, kRows - 1>(p, row);
}

template <bool kScores>
void multiply_cache(const CacheProduct& p) {
  if (p.type == DType::Float32) return over_rows<kScores, Floats>(p);
  if (p.type == DType::Float16) return over_rows<kScores, Halves<Float16>>(p);
  over_rows<kScores, Halves<BFloat16>>(p);
}

void clear_hidden(float* scores, const float* mask, int64_t count) {
  for_each_vector(count, [&](int64_t i, int64_t lanes) DMLX_LAMBDA {
    const Vec kept = load_first(mask + i, lanes) <= kHidden ? Vec{} : load_first(scores + i, lanes);
    store_first(scores + i, kept, lanes);
  });
}

}  // namespace

void add_attention(Kernels& table) {
  table.score_keys = multiply_cache<true>;
  table.mix_values = multiply_cache<false>;
  table.clear_hidden = clear_hidden;
}

}  // namespace dmlx::cpu::DMLX_ISA
