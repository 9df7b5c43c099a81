// Products with quantised weights: widening them for the float kernel, and sums of 8-bit products.
#include "backends/cpu/kernels/bytes.h"
#include "backends/cpu/kernels/fetch.h"
#include "backends/cpu/kernels/finish.h"
#include "backends/cpu/kernels/half.h"
#include "backends/cpu/kernels/table.h"

namespace dmlx::cpu::DMLX_ISA {
namespace {

constexpr int64_t kLineBytes = kPanelVectors * kBytesInVector;  // one word for each column

DMLX_INLINE Vec to_floats(Ints x) { return __builtin_convertvector(x, Vec); }

// One group of a panel, as `QuantizedPanel` describes it.
struct Group {
  const char* scales;
  const char* zeros;  // or null
  const char* levels;

  DMLX_INLINE Group(const QuantizedPanel& panel, int64_t index)
      : scales(static_cast<const char*>(panel.data) + index * panel.group_bytes) {
    const int64_t bytes = panel.scale_type == DType::Float32 ? kLineBytes : kLineBytes / 2;
    zeros = panel.shares_zero ? nullptr : scales + bytes;
    levels = scales + (panel.shares_zero ? bytes : 2 * bytes);
  }
};

// A group's scales or zero points.
DMLX_INLINE void read_grid(const char* from, DType type, Vec (&values)[kPanelVectors]) {
  const auto widen = [&](auto format) DMLX_LAMBDA {
    DMLX_UNROLL
    for (int j = 0; j < kPanelVectors; ++j) {
      values[j] = format.widen(load<Shorts>(from + j * kBytesInVector / 2));
    }
  };
  if (type == DType::BFloat16) return widen(BFloat16());
  if (type == DType::Float16) return widen(Float16());
  DMLX_UNROLL
  for (int j = 0; j < kPanelVectors; ++j) values[j] = load(from + j * kBytesInVector);
}

template <bool kNibbles>
void widen_rows(const QuantizedPanel& panel, int64_t index, int64_t first, int64_t count,
                float* to) {
  const Group group(panel, index);
  Vec scales[kPanelVectors];
  read_grid(group.scales, panel.scale_type, scales);
  Vec zeros[kPanelVectors];
  DMLX_UNROLL
  for (Vec& zero : zeros) zero = splat(panel.zero);
  if (group.zeros != nullptr) read_grid(group.zeros, panel.scale_type, zeros);
  constexpr int kRowsInLine = kNibbles ? 8 : 4;
  const char* line = group.levels + first / kRowsInLine * kLineBytes;
  Fetcher fetcher(line - kLineBytes, kLineBytes);
  fetcher.fetch<kLineBytes>();  // for the scales
  for (int64_t row = 0; row < count; row += kRowsInLine, line += kLineBytes) {
    fetcher.fetch<kLineBytes>();
    DMLX_UNROLL
    for (int j = 0; j < kPanelVectors; ++j) {
      const Bits word = load<Bits>(line + j * kBytesInVector);
      DMLX_UNROLL
      for (int k = 0; k < kRowsInLine; ++k) {
        const Bits level = word >> (8 * (k % 4) + 4 * (k / 4)) & (kNibbles ? 0x0f : 0xff);
        store(to + ((row + k) * kPanelVectors + j) * kLanes,
              (to_floats(bit_cast<Ints>(level)) - zeros[j]) * scales[j]);
      }
    }
  }
}

void widen_panel(const QuantizedPanel& panel, int64_t first, int64_t count, float* to) {
  const auto widen = panel.has_nibbles ? widen_rows<true> : widen_rows<false>;
  int64_t index = first / panel.group;
  for (int64_t start = first % panel.group; count > 0; start = 0, ++index) {
    const int64_t rows = least(count, panel.group - start);
    widen(panel, index, start, rows, to);
    to += rows * kPanelVectors * kLanes;
    count -= rows;
  }
}

#if defined(__AVX2__) || defined(__aarch64__)

// NEON's dot product takes signed levels alone, so whole bytes are lowered by this much.
template <bool kNibbles>
constexpr uint32_t kLowering = kSignedActivations && !kNibbles ? 128 : 0;

// Adds to each lane the four products of its bytes in `levels` and its signed bytes in `a`.
template <bool kNibbles, bool kDots>
DMLX_INLINE void add_products(Bits& sum, Bits levels, Bits a) {
#ifdef __x86_64__
  // The instruction for pairs of bytes cannot saturate when one factor has only four bits.
  if constexpr (kNibbles && !kDots) {
    const Native pairs = DMLX_X86(maddubs_epi16)(bit_cast<Native>(levels), bit_cast<Native>(a));
    return add_pairs_of_products(sum, bit_cast<Bits>(pairs), Bits{} + 0x00010001);
  }
#endif
  add_quads<kDots>(sum, levels, a);
}

struct Ahead {
  Fetcher fetcher;
  int64_t header_pace;
};

template <int kRows, bool kNibbles, bool kDots>
struct Tile {
  Bits sums[kRows][kPanelVectors] = {};

  DMLX_INLINE void step(const int8_t* a, int64_t a_stride, const char* line, int shift) {
    Bits levels[kPanelVectors];
    DMLX_UNROLL
    for (int j = 0; j < kPanelVectors; ++j) {
      levels[j] = load<Bits>(line + j * kBytesInVector) ^ kLowering<kNibbles> * 0x01010101;
      if (kNibbles) levels[j] = levels[j] >> shift & 0x0f0f0f0f;
    }
    DMLX_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const Bits factors = Bits{} + load<uint32_t>(a + i * a_stride);
      DMLX_UNROLL
      for (int j = 0; j < kPanelVectors; ++j) {
        add_products<kNibbles, kDots>(sums[i][j], levels[j], factors);
      }
    }
  }

  DMLX_INLINE void accumulate(const int8_t* a, int64_t a_stride, const char* line, int64_t depth,
                              Fetcher& fetcher) {
    for (const int8_t* end = a + depth; a != end; line += kLineBytes) {
      fetcher.fetch<kLineBytes / (kRows < 5 ? 1 : 2)>();
      step(a, a_stride, line, 0);
      if (kNibbles) step(a + 4, a_stride, line, 4);
      a += kNibbles ? 8 : 4;
      keep_stepping(a);
    }
  }
};

template <int kRows, bool kNibbles, bool kDots>
void multiply_rows(const QuantizedProduct& p, int64_t row, Ahead& shared) {
  Ahead ahead = shared;
  const int64_t a_stride = p.groups * p.b.group;
  const RowGroup* of_rows = p.a_groups + row * p.groups;
  // These live in memory, as the integer sums take the registers.
  Vec totals[kRows][kPanelVectors] = {};
  for (int64_t index = 0; index < p.groups; ++index) {
    const Group group(p.b, index);
    Tile<kRows, kNibbles, kDots> tile;
    tile.accumulate(p.a + row * a_stride + index * p.b.group, a_stride, group.levels, p.b.group,
                    ahead.fetcher);
    ahead.fetcher.fetch_besides<kLineBytes>(ahead.header_pace);
    Vec scales[kPanelVectors];
    read_grid(group.scales, p.b.scale_type, scales);
    const auto add_group = [&](const auto& zero_at) DMLX_LAMBDA {
      DMLX_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const RowGroup own = of_rows[i * p.groups + index];
        DMLX_UNROLL
        for (int j = 0; j < kPanelVectors; ++j) {
          const auto zero = zero_at(j) - static_cast<float>(kLowering<kNibbles>);
          const Vec sum = to_floats(bit_cast<Ints>(tile.sums[i][j])) - zero * own.sum;
          totals[i][j] += sum * (scales[j] * own.scale);
        }
      }
    };
    if (group.zeros == nullptr) {
      add_group([&](int) DMLX_LAMBDA { return p.b.zero; });
    } else {
      Vec zeros[kPanelVectors];
      read_grid(group.zeros, p.b.scale_type, zeros);
      add_group([&](int j) DMLX_LAMBDA { return zeros[j]; });
    }
  }
  shared = ahead;
  const Finish finish = p.finish;
  for_each_vector(p.columns, [&](int64_t j, int64_t lanes) DMLX_LAMBDA {
    const Vec bias = bias_of(finish, j, lanes);
    for (int i = 0; i < kRows; ++i) {
      const Vec value = finished(totals[i][j / kLanes] + bias, finish, row + i, j, lanes);
      store_first(p.c + (row + i) * p.c_stride + j, value, lanes);
    }
  });
}

using RowsKernel = void (*)(const QuantizedProduct&, int64_t, Ahead&);

template <bool kNibbles, bool kDots>
constexpr RowsKernel kByRows[kTileRows] = {
    multiply_rows<1, kNibbles, kDots>, multiply_rows<2, kNibbles, kDots>,
    multiply_rows<3, kNibbles, kDots>, multiply_rows<4, kNibbles, kDots>,
    multiply_rows<5, kNibbles, kDots>, multiply_rows<6, kNibbles, kDots>};

template <bool kDots>
void multiply_quantized(const QuantizedProduct& p) {
  const RowsKernel* by_rows = p.b.has_nibbles ? kByRows<true, kDots> : kByRows<false, kDots>;
  int64_t tiles = (p.rows + kTileRows - 1) / kTileRows;
  // One tile runs a little behind its fetches. Several share the fetching of the next panel.
  const auto* first = static_cast<const char*>(p.b.data);
  Ahead ahead = {{tiles == 1 ? first : first + p.groups * p.b.group_bytes, kLineBytes / tiles},
                 (Group(p.b, 0).levels - first) / tiles};
  for (int64_t row = 0; tiles > 0; --tiles) {
    const int64_t height = (p.rows - row + tiles - 1) / tiles;
    by_rows[height - 1](p, row, ahead);
    row += height;
  }
}

// Sizes order as their bits do, with NaN the largest.
DMLX_INLINE Vec larger_size(Vec a, Vec b) {
  const auto x = bit_cast<Ints>(a);
  const auto y = bit_cast<Ints>(b);
  return bit_cast<Vec>(x > y ? x : y);
}

DMLX_INLINE RowGroup round_group(const float* x, int64_t count, int8_t* to) {
  using Bytes = int8_t __attribute__((vector_size(kLanes)));
  // Below this the reciprocal would overflow, so the group counts as zeros.
  constexpr float kLeastPeak = 1e-36F;
  Vec peaks = {};
  for_each_vector(count, [&](int64_t i, int64_t lanes) DMLX_LAMBDA {
    peaks =
        larger_size(peaks, bit_cast<Vec>(bit_cast<Bits>(load_first(x + i, lanes)) & 0x7fffffff));
  });
  const float peak = across_lanes<larger_size>(peaks)[0];
  const float factor = peak > kLeastPeak ? 127 / peak : 0;
  Vec sums = {};
  for_each_vector(count, [&](int64_t i, int64_t lanes) DMLX_LAMBDA {
    // The sum's last bits are the nearest integer, and those of a NaN do no harm.
    const Vec shifted = load_first(x + i, lanes) * factor + 0x1.8p23F;
    store(to + i, __builtin_convertvector(bit_cast<Ints>(shifted), Bytes));
    sums += shifted - 0x1.8p23F;
  });
  return {peak / 127, across_lanes<add>(sums)[0]};
}

void round_row(const float* x, int64_t count, int64_t group, int8_t* to, RowGroup* groups) {
  constexpr int64_t kUsual = 32;
  int64_t start = 0;
  // With the length known there is no branch in a group, and several are under way at once.
  for (; group == kUsual && start + kUsual <= count; start += kUsual) {
    *groups++ = round_group(x + start, kUsual, to + start);
  }
  for (; start < count; start += group) {
    *groups++ = round_group(x + start, least(group, count - start), to + start);
  }
  if (start > count) __builtin_memset(to + count, 0, start - count);
}

#endif

}  // namespace

void add_quantized(Kernels& table) {
  table.widen_panel = widen_panel;
#if defined(__AVX2__) || defined(__aarch64__)
  table.round_row = round_row;
  table.multiply_quantized_vnni = multiply_quantized<true>;
#endif
#ifdef __AVX2__
  table.multiply_quantized = multiply_quantized<false>;
#endif
}

}  // namespace dmlx::cpu::DMLX_ISA
