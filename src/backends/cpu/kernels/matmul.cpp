// Matrix products. A tile of sums stays in registers while each step multiplies one row of the
// panel by one element from each of the tile's rows, so `a` is read where it lies.
#include "backends/cpu/kernels/finish.h"
#include "backends/cpu/kernels/half.h"
#include "backends/cpu/kernels/table.h"

namespace dmlx::cpu::DMLX_ISA {
namespace {

// kTileRows * kVectors sums, a row of the panel and a factor must fit the registers.
constexpr int kPanelVectors = kRegisters == 32 ? 4 : 2;
constexpr int64_t kLineBytes = 64;

struct WholeFloats {
  using Element = float;
  static DMLX_INLINE Vec read(const float* from) { return load(from); }
};

template <class Half>
struct HalfFloats {
  using Element = uint16_t;
  static DMLX_INLINE Vec read(const uint16_t* from) { return Half::widen(load<Shorts>(from)); }
};

// Walks over the upcoming memory at the pace that ends with the product.
struct Prefetcher {
  uintptr_t next;
  uintptr_t pace;
};

template <int kRows, int kVectors, class Format>
struct Tile {
  using Element = typename Format::Element;
  // Narrow vectors leave no issue slots to spare for the loop's own instructions.
  static constexpr int kSteps = kRegisters == 32 ? 2 : 4;

  Vec sums[kRows][kVectors];

  template <class Visit>
  DMLX_INLINE void for_each_sum(const Visit& visit) {
    DMLX_UNROLL
    for (int i = 0; i < kRows; ++i) {
      DMLX_UNROLL
      for (int j = 0; j < kVectors; ++j) visit(sums[i][j], i, j);
    }
  }

  DMLX_INLINE void step(const float* const (&rows)[kRows], int64_t k, const Element* b) {
    Vec panel[kVectors];
    DMLX_UNROLL
    for (int j = 0; j < kVectors; ++j) panel[j] = Format::read(b + j * kLanes);
    for_each_sum([&](Vec& sum, int i, int j) DMLX_LAMBDA { sum += panel[j] * rows[i][k]; });
  }

  DMLX_INLINE void accumulate(const Product& p, int64_t row, Prefetcher& prefetcher) {
    const float* rows[kRows];
    DMLX_UNROLL
    for (int i = 0; i < kRows; ++i) {
      rows[i] = p.a + (p.row_offsets != nullptr ? p.row_offsets[row + i] : (row + i) * p.a_stride);
      // Hides how the rows relate, which would tempt the compiler to recompute them in the loop.
      __asm__("" : "+r"(rows[i]));
    }
    const auto* b = static_cast<const Element*>(p.b);
    const int64_t b_stride = p.b_stride;
    auto [next, pace] = prefetcher;
    for (int64_t segment = 0; segment < p.segments; ++segment) {
      int64_t k = segment * p.segment_stride;
      const int64_t end = k + p.depth;
      for (const int64_t last = end - kSteps; k <= last; k += kSteps) {
        DMLX_UNROLL
        for (int i = 0; i < kSteps; ++i, b += b_stride) {
          if (i % (kLanes == 16 ? 1 : kSteps) == 0) {
            __builtin_prefetch(reinterpret_cast<const void*>(next), 0, 2);
            next += pace;
          }
          step(rows, k + i, b);
        }
        __asm__("" : "+r"(k));
      }
      for (; k < end; ++k, b += b_stride) step(rows, k, b);
    }
    prefetcher.next = next;
  }

  // `lanes(j)` of vector j are inside the matrix.
  template <class Lanes>
  DMLX_INLINE void finish(const Product& p, int64_t row, const Lanes& lanes) {
    const auto add_matrix = [&](const float* first, int64_t stride) DMLX_LAMBDA {
      for_each_sum([&](Vec& sum, int i, int j) DMLX_LAMBDA {
        sum += load_first(first + i * stride + j * kLanes, lanes(j));
      });
    };
    const int64_t c_stride = p.c_stride;
    float* c = p.c + row * c_stride;
    const Finish& last = p.finish;
    if (p.accumulates) add_matrix(c, c_stride);
    if (last.residual != nullptr) {
      add_matrix(last.residual + row * last.residual_stride, last.residual_stride);
    }
    if (last.clamps) {
      const Vec low = splat(last.low);
      for_each_sum([&](Vec& sum, int, int) DMLX_LAMBDA { sum = at_least(sum, low); });
      if (last.high != kInfinity) {
        const Vec high = splat(last.high);
        for_each_sum([&](Vec& sum, int, int) DMLX_LAMBDA { sum = at_most(sum, high); });
      }
    }
    for_each_sum([&](Vec& sum, int i, int j)
                     DMLX_LAMBDA { store_first(c + i * c_stride + j * kLanes, sum, lanes(j)); });
  }
};

// Finishes a tile whose last vector is not whole, from memory.
void finish_ragged(const Product& p, int64_t row, int64_t rows, const Vec* sums, int64_t vectors) {
  const Finish finish = p.finish;
  for (int64_t i = 0; i < rows; ++i) {
    float* c = p.c + (row + i) * p.c_stride;
    for_each_vector(p.columns, [&](int64_t j, int64_t lanes) DMLX_LAMBDA {
      Vec sum = sums[i * vectors + j / kLanes];
      if (p.accumulates) sum += load_first(c + j, lanes);
      store_first(c + j, finished(sum, finish, row + i, j, lanes), lanes);
    });
  }
}

template <int kRows, int kVectors, class Format>
void multiply_tiles(const Product& p, int64_t row, int64_t tiles, const Vec* bias,
                    Prefetcher& prefetcher) {
  for (; tiles > 0; --tiles, row += kRows) {
    Tile<kRows, kVectors, Format> tile;
    tile.for_each_sum([&](Vec& sum, int, int j) DMLX_LAMBDA { sum = bias[j]; });
    tile.accumulate(p, row, prefetcher);
    if (p.columns == kVectors * kLanes) {
      tile.finish(p, row, [](int) DMLX_LAMBDA { return kLanes; });
    } else {
      Vec spilled[kRows * kVectors];
      tile.for_each_sum([&](Vec& sum, int i, int j)
                            DMLX_LAMBDA { spilled[i * kVectors + j] = sum; });
      finish_ragged(p, row, kRows, spilled, kVectors);
    }
  }
}

using TileKernel = void (*)(const Product&, int64_t, int64_t, const Vec*, Prefetcher&);

template <int kVectors, class Format>
constexpr TileKernel kByRows[kTileRows] = {
    multiply_tiles<1, kVectors, Format>, multiply_tiles<2, kVectors, Format>,
    multiply_tiles<3, kVectors, Format>, multiply_tiles<4, kVectors, Format>,
    multiply_tiles<5, kVectors, Format>, multiply_tiles<6, kVectors, Format>};

template <int kVectors = kPanelVectors>
const TileKernel* kernels_for(int64_t columns) {
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * kLanes) return kernels_for<kVectors - 1>(columns);
  }
  return kByRows<kVectors, WholeFloats>;
}

// The rows are shared out evenly, since a tile of one or two rows is far from full speed.
void multiply(const Product& p) {
  const TileKernel* by_rows = kernels_for(p.columns);
  if (p.b_type == DType::Float16) by_rows = kByRows<kPanelVectors, HalfFloats<Float16>>;
  if (p.b_type == DType::BFloat16) by_rows = kByRows<kPanelVectors, HalfFloats<BFloat16>>;
  Vec bias[kPanelVectors] = {};
  for_each_vector(p.columns, [&](int64_t j, int64_t lanes)
                                 DMLX_LAMBDA { bias[j / kLanes] = bias_of(p.finish, j, lanes); });

  const auto tiles = static_cast<uint32_t>((p.rows + kTileRows - 1) / kTileRows);
  Prefetcher prefetcher = {reinterpret_cast<uintptr_t>(p.b), 0};
  if (p.upcoming_bytes > 0) {
    const auto fetches = static_cast<float>(tiles * p.segments * p.depth) / (kLanes == 16 ? 1 : 4);
    const auto pace = static_cast<int64_t>(static_cast<float>(p.upcoming_bytes) / fetches + 0.99F);
    prefetcher = {reinterpret_cast<uintptr_t>(p.upcoming),
                  static_cast<uintptr_t>(least(pace, kLineBytes))};
  }
  const int64_t height = static_cast<uint32_t>(p.rows) / tiles;
  const int64_t taller = p.rows - height * tiles;
  if (taller > 0) by_rows[height](p, 0, taller, bias, prefetcher);
  by_rows[height - 1](p, taller * (height + 1), tiles - taller, bias, prefetcher);
}

// Several rows of b at once keep several streams of memory busy.
template <int kRows>
DMLX_INLINE void dot_rows(const Dots& d, int64_t first) {
  constexpr int64_t kBlock = 256 * kLanes;  // summed apart, for accuracy
  for (int64_t i = 0; i < d.a_rows; ++i) {
    Vec totals[kRows] = {};
    for (int64_t start = 0; start < d.depth; start += kBlock) {
      const float* a = d.a + i * d.a_stride + start;
      const float* b = d.b + first * d.b_stride + start;
      Vec sums[kRows] = {};
      for_each_vector(least(kBlock, d.depth - start), [&](int64_t k, int64_t lanes) DMLX_LAMBDA {
        const Vec factor = load_first(a + k, lanes);
        DMLX_UNROLL
        for (int j = 0; j < kRows; ++j)
          sums[j] += factor * load_first(b + j * d.b_stride + k, lanes);
      });
      DMLX_UNROLL
      for (int j = 0; j < kRows; ++j) totals[j] += sums[j];
    }
    DMLX_UNROLL
    for (int j = 0; j < kRows; ++j)
      d.c[i * d.c_stride + first + j] = across_lanes<add>(totals[j])[0];
  }
}

void dots(const Dots& d) {
  int64_t row = 0;
  for (; row + 8 <= d.b_rows; row += 8) dot_rows<8>(d, row);
  for (; row + 2 <= d.b_rows; row += 2) dot_rows<2>(d, row);
  if (row < d.b_rows) dot_rows<1>(d, row);
}

}  // namespace

void add_matmul(Kernels& table) {
  table.panel = kPanelVectors * kLanes;
  table.multiply = multiply;
  table.dots = dots;
}

}  // namespace dmlx::cpu::DMLX_ISA
