// Products with quantised weights: widening them for the float kernel, and sums of 8-bit products.
#include "backends/cpu/kernels/finish.h"
#include "backends/cpu/kernels/table.h"

namespace dmlx::cpu::DMLX_ISA {
namespace {

constexpr int64_t kVectorBytes = 4 * kLanes;
constexpr int64_t kLineBytes = kPanelVectors * kVectorBytes;  // one word for each column

DMLX_INLINE Vec to_floats(Ints x) { return __builtin_convertvector(x, Vec); }

// One group of a panel, as `QuantizedPanel` describes it.
struct Group {
  const float* scales;
  const float* zeros;
  const char* levels;

  DMLX_INLINE Group(const QuantizedPanel& panel, int64_t index) {
    const char* first = static_cast<const char*>(panel.data) + index * panel.group_bytes;
    const bool has_zeros = panel.shared_zeros == nullptr;
    scales = reinterpret_cast<const float*>(first);
    zeros = has_zeros ? scales + kPanelVectors * kLanes : panel.shared_zeros;
    levels = first + (has_zeros ? 2 : 1) * kLineBytes;
  }
};

template <bool kNibbles>
void widen_rows(const Group& group, int64_t first, int64_t count, float* to) {
  constexpr int kRowsInLine = kNibbles ? 8 : 4;
  const char* line = group.levels + first / kRowsInLine * kLineBytes;
  for (int64_t row = 0; row < count; row += kRowsInLine, line += kLineBytes) {
    DMLX_UNROLL
    for (int j = 0; j < kPanelVectors; ++j) {
      __builtin_prefetch(line + 16 * kLineBytes + j * kVectorBytes);
      const Bits word = load<Bits>(line + j * kVectorBytes);
      const Vec zero = load(group.zeros + j * kLanes);
      const Vec scale = load(group.scales + j * kLanes);
      DMLX_UNROLL
      for (int k = 0; k < kRowsInLine; ++k) {
        const Bits level = word >> (8 * (k % 4) + 4 * (k / 4)) & (kNibbles ? 0x0f : 0xff);
        store(to + ((row + k) * kPanelVectors + j) * kLanes,
              (to_floats(bit_cast<Ints>(level)) - zero) * scale);
      }
    }
  }
}

void widen_panel(const QuantizedPanel& panel, int64_t first, int64_t count, float* to) {
  const auto widen = panel.has_nibbles ? widen_rows<true> : widen_rows<false>;
  int64_t index = first / panel.group;
  for (int64_t start = first % panel.group; count > 0; start = 0, ++index) {
    const int64_t rows = least(count, panel.group - start);
    widen(Group(panel, index), start, rows, to);
    to += rows * kPanelVectors * kLanes;
    count -= rows;
  }
}

#ifdef __AVX2__

using Words = int16_t __attribute__((vector_size(kVectorBytes)));

#ifdef __AVX512F__
#define DMLX_INTRINSIC(name) _mm512_##name
using Register = __m512i;
#else
#define DMLX_INTRINSIC(name) _mm256_##name
using Register = __m256i;
#endif

DMLX_INLINE Bits add_products_of_pairs(Words a, Words b) {
  return bit_cast<Bits>(DMLX_INTRINSIC(madd_epi16)(bit_cast<Register>(a), bit_cast<Register>(b)));
}

// Adds to each lane the four products of its unsigned bytes in `levels` and signed bytes in `a`.
// The instruction for pairs of bytes saturates, unless one factor has only four bits.
template <bool kNibbles, bool kVnni>
DMLX_INLINE void add_products(Bits& sum, Bits levels, Bits a) {
  if constexpr (kVnni) {
#ifdef __AVX512F__
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(levels), "v"(a));
#else
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(levels), "x"(a));
#endif
  } else if constexpr (kNibbles) {
    const Register pairs =
        DMLX_INTRINSIC(maddubs_epi16)(bit_cast<Register>(levels), bit_cast<Register>(a));
    sum += add_products_of_pairs(bit_cast<Words>(pairs), Words{} + 1);
  } else {
    const Words even = bit_cast<Words>(levels & 0x00ff00ff);
    const Words odd = bit_cast<Words>(levels >> 8 & 0x00ff00ff);
    sum += add_products_of_pairs(even, bit_cast<Words>(a << 8) >> 8) +
           add_products_of_pairs(odd, bit_cast<Words>(a) >> 8);
  }
}

// The weights that will be read next, which are fetched a little with each line.
struct Ahead {
  const char* next;
  int64_t pace;
};

template <int kRows, bool kNibbles, bool kVnni>
struct Tile {
  Bits sums[kRows][kPanelVectors] = {};

  DMLX_INLINE void step(const int8_t* a, int64_t a_stride, const char* line, int shift) {
    Bits levels[kPanelVectors];
    DMLX_UNROLL
    for (int j = 0; j < kPanelVectors; ++j) {
      levels[j] = load<Bits>(line + j * kVectorBytes);
      if (kNibbles) levels[j] = levels[j] >> shift & 0x0f0f0f0f;
    }
    DMLX_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const Bits factors = Bits{} + load<uint32_t>(a + i * a_stride);
      DMLX_UNROLL
      for (int j = 0; j < kPanelVectors; ++j) {
        add_products<kNibbles, kVnni>(sums[i][j], levels[j], factors);
      }
    }
  }

  DMLX_INLINE void accumulate(const int8_t* a, int64_t a_stride, const char* line, int64_t depth,
                              Ahead& ahead) {
    for (const int8_t* end = a + depth; a != end; line += kLineBytes) {
      DMLX_UNROLL
      for (int64_t at = 0; at < kLineBytes / (kRows < 5 ? 1 : 2); at += 64) {
        __builtin_prefetch(ahead.next + at, 0, kRows <= 2 ? 3 : 2);
      }
      ahead.next += ahead.pace;
      step(a, a_stride, line, 0);
      if (kNibbles) step(a + 4, a_stride, line, 4);
      a += kNibbles ? 8 : 4;
      keep_stepping(a);
    }
  }
};

template <int kRows, bool kNibbles, bool kVnni>
void multiply_rows(const QuantizedProduct& p, int64_t row, Ahead& shared) {
  Ahead ahead = shared;
  const int64_t a_stride = p.groups * p.b.group;
  const RowGroup* of_rows = p.a_groups + row * p.groups;
  // These live in memory, as the integer sums take the registers.
  Vec totals[kRows][kPanelVectors];
  for (int64_t index = 0; index < p.groups; ++index) {
    const Group group(p.b, index);
    Tile<kRows, kNibbles, kVnni> tile;
    tile.accumulate(p.a + row * a_stride + index * p.b.group, a_stride, group.levels, p.b.group,
                    ahead);
    ahead.next += p.b.shared_zeros == nullptr ? 2 * ahead.pace : ahead.pace;
    if (!kNibbles && p.column_sums != nullptr) {
      DMLX_UNROLL
      for (int j = 0; j < kPanelVectors; ++j) {
        const auto zero =
            bit_cast<Bits>(__builtin_convertvector(load(group.zeros + j * kLanes), Ints));
        const Bits shift = load<Bits>(p.column_sums + j * kLanes) * static_cast<uint32_t>(p.a_zero);
        DMLX_UNROLL
        for (int i = 0; i < kRows; ++i) {
          const Bits sum = tile.sums[i][j] - zero * static_cast<uint32_t>(of_rows[i].sum) - shift;
          totals[i][j] = to_floats(bit_cast<Ints>(sum)) * load(group.scales + j * kLanes);
        }
      }
      break;
    }
    DMLX_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const RowGroup own = of_rows[i * p.groups + index];
      const Vec a_sum = splat(static_cast<float>(own.sum));
      DMLX_UNROLL
      for (int j = 0; j < kPanelVectors; ++j) {
        const Vec sum =
            to_floats(bit_cast<Ints>(tile.sums[i][j])) - load(group.zeros + j * kLanes) * a_sum;
        const Vec before = index > 0 ? totals[i][j] : Vec{};
        totals[i][j] = before + sum * (load(group.scales + j * kLanes) * own.scale);
      }
    }
  }
  shared = ahead;
  const Finish finish = p.finish;
  for_each_vector(p.columns, [&](int64_t j, int64_t lanes) DMLX_LAMBDA {
    const Vec bias = bias_of(finish, j, lanes);
    const Vec factor = p.factor_stride == 0 ? splat(*p.factors) : load_first(p.factors + j, lanes);
    for (int i = 0; i < kRows; ++i) {
      // Kept apart from the bias, the product rounds as the graph has it.
      Vec scaled = totals[i][j / kLanes] * factor;
      keep_in_register(scaled);
      const Vec value = finished(scaled + bias, finish, row + i, j, lanes);
      store_first(p.c + (row + i) * p.c_stride + j, value, lanes);
    }
  });
}

using RowsKernel = void (*)(const QuantizedProduct&, int64_t, Ahead&);

template <bool kNibbles, bool kVnni>
constexpr RowsKernel kByRows[kTileRows] = {
    multiply_rows<1, kNibbles, kVnni>, multiply_rows<2, kNibbles, kVnni>,
    multiply_rows<3, kNibbles, kVnni>, multiply_rows<4, kNibbles, kVnni>,
    multiply_rows<5, kNibbles, kVnni>, multiply_rows<6, kNibbles, kVnni>};

template <bool kVnni>
void multiply_quantized(const QuantizedProduct& p) {
  const RowsKernel* by_rows = p.b.has_nibbles ? kByRows<true, kVnni> : kByRows<false, kVnni>;
  int64_t tiles = (p.rows + kTileRows - 1) / kTileRows;
  // One tile runs a little behind its fetches. Several share the fetching of the next panel.
  const auto* first = static_cast<const char*>(p.b.data);
  Ahead ahead = {first + (tiles == 1 ? 2048 : p.groups * p.b.group_bytes), kLineBytes / tiles};
  for (int64_t row = 0; tiles > 0; --tiles) {
    const int64_t height = (p.rows - row + tiles - 1) / tiles;
    by_rows[height - 1](p, row, ahead);
    row += height;
  }
}

DMLX_INLINE int32_t sum_of_lanes(Ints x) {
  int32_t sum = 0;
  DMLX_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) sum += x[lane];
  return sum;
}

RowGroup round_group(const float* x, int64_t count, int8_t* to) {
  using Bytes = int8_t __attribute__((vector_size(kLanes)));
  // Below this the reciprocal would overflow, so the group counts as zeros.
  constexpr float kLeastPeak = 1e-36F;
  Vec peaks = {};
  for_each_vector(count, [&](int64_t i, int64_t lanes) DMLX_LAMBDA {
    peaks = maximum(peaks, bit_cast<Vec>(bit_cast<Bits>(load_first(x + i, lanes)) & 0x7fffffff));
  });
  const float peak = across_lanes<maximum>(peaks)[0];
  const float factor = peak > kLeastPeak ? 127 / peak : 0;
  Ints sums = {};
  for_each_vector(count, [&](int64_t i, int64_t lanes) DMLX_LAMBDA {
    // The sum's last bits are the nearest integer, and those of a NaN do no harm.
    const Ints bits = bit_cast<Ints>(load_first(x + i, lanes) * factor + 0x1.8p23F);
    const Ints rounded = bit_cast<Ints>(bit_cast<Bits>(bits) << 24) >> 24;
    store(to + i, __builtin_convertvector(rounded, Bytes));
    sums += rounded;
  });
  return {peak / 127, sum_of_lanes(sums)};
}

RowGroup centre_bytes(const void* x, int64_t count, bool is_signed, int8_t* to) {
  const uint32_t flip = is_signed ? 0 : 0x80808080;
  const auto* from = static_cast<const int8_t*>(x);
  Bits sums = {};
  int64_t i = 0;
  for (; i + kVectorBytes <= count; i += kVectorBytes) {
    const Bits bytes = load<Bits>(from + i) ^ flip;
    store(to + i, bytes);
    add_products<true, false>(sums, Bits{} + 0x01010101, bytes);
  }
  int32_t sum = sum_of_lanes(bit_cast<Ints>(sums));
  for (; i < count; ++i) {
    to[i] = static_cast<int8_t>(from[i] ^ static_cast<int8_t>(flip));
    sum += to[i];
  }
  return {1, sum};
}

#endif

}  // namespace

void add_quantized(Kernels& table) {
  table.widen_panel = widen_panel;
#ifdef __AVX2__
  table.round_group = round_group;
  table.centre_bytes = centre_bytes;
  table.multiply_quantized = multiply_quantized<false>;
  table.multiply_quantized_vnni = multiply_quantized<true>;
#endif
}

}  // namespace dmlx::cpu::DMLX_ISA
