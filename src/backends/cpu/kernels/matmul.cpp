// Matrix products. A tile of sums stays in registers while each step multiplies one row of the
// panel by one element from each of the tile's rows, so `a` is read where it lies.
#include "backends/cpu/kernels/fetch.h"
#include "backends/cpu/kernels/finish.h"
#include "backends/cpu/kernels/half.h"
#include "backends/cpu/kernels/table.h"

namespace dmlx::cpu::DMLX_ISA {
namespace {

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

// A turn of the loop takes this many steps over a packed panel, as the loop's own instructions
// compete with the multiplications for issue slots. Otherwise it takes one.
constexpr int kSteps = 4;

// Walks over the upcoming memory, two cache lines a turn, at the pace that ends with the product.
struct Prefetcher {
  uintptr_t next;
  uintptr_t pace;
  bool hurried;  // too much is coming for long turns

  DMLX_INLINE void fetch() {
    __builtin_prefetch(reinterpret_cast<const void*>(next), 0, 2);
    __builtin_prefetch(reinterpret_cast<const void*>(next + kLineBytes), 0, 2);
    next += pace;
  }
};

// Pinning each sum to its register spares the moves that GCC would otherwise add.
DMLX_INLINE void multiply_add(Vec& sum, Vec a, Vec b) {
#if defined(__FMA__) && !defined(__clang__)
  __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
  sum += a * b;
#endif
}

template <int kRows>
DMLX_INLINE void find_rows(const Product& p, int64_t row, const float* (&rows)[kRows]) {
  if (p.row_offsets != nullptr) {
    DMLX_UNROLL
    for (int i = 0; i < kRows; ++i) rows[i] = p.a + p.row_offsets[row + i];
  } else {
    DMLX_UNROLL
    for (int i = 0; i < kRows; ++i) {
      rows[i] = i == 0 ? p.a + row * p.a_stride : rows[i - 1] + p.a_stride;
      keep_stepping(rows[i]);
    }
  }
}

template <int kRows, int kVectors, class Format>
struct Tile {
  using Element = typename Format::Element;
  Vec sums[kRows][kVectors];

  template <class Visit>
  DMLX_INLINE void for_each_sum(const Visit& visit) {
    DMLX_UNROLL
    for (int i = 0; i < kRows; ++i) {
      DMLX_UNROLL
      for (int j = 0; j < kVectors; ++j) visit(sums[i][j], i, j);
    }
  }

  template <class Float, class Visit>
  DMLX_INLINE void for_each_place(Float* first, int64_t stride, const Visit& visit) {
    for_each_sum([&](Vec& sum, int i, int j) DMLX_LAMBDA {
      if (i > 0 && j == 0) first += stride;
      if (j == 0) keep_stepping(first);
      visit(sum, first + j * kLanes);
    });
  }

  DMLX_INLINE void step(const float* const (&rows)[kRows], int64_t k, const Element* b) {
    Vec panel[kVectors];
    DMLX_UNROLL
    for (int j = 0; j < kVectors; ++j) panel[j] = Format::read(b + j * kLanes);
    for_each_sum([&](Vec& sum, int i, int j)
                     DMLX_LAMBDA { multiply_add(sum, panel[j], splat(rows[i][k])); });
  }

  DMLX_INLINE void accumulate(const Product& p, int64_t row, Prefetcher& prefetcher) {
    const float* rows[kRows];
    find_rows(p, row, rows);
    const auto* b = static_cast<const Element*>(p.b);
    const int64_t b_stride = p.b_stride;
    const bool long_turns =
        kRows > 3 && sizeof(Element) == 4 && !prefetcher.hurried && b_stride == kVectors * kLanes;
    Prefetcher ahead = prefetcher;
    for (int64_t segment = 0; segment < p.segments; ++segment) {
      int64_t k = segment * p.segment_stride;
      const int64_t end = k + p.depth;
      for (const int64_t last = k + (long_turns ? p.depth & -kSteps : 0); k != last;) {
        ahead.fetch();
        DMLX_UNROLL
        for (int i = 0; i < kSteps; ++i) step(rows, k + i, b + i * kVectors * kLanes);
        b += kSteps * kVectors * kLanes;
        k += kSteps;
        keep_stepping(k);
      }
      for (; k != end; ++k, b += b_stride) {
        ahead.fetch();
        step(rows, k, b);
      }
    }
    prefetcher.next = ahead.next;
  }

  // A lone low tile is as fast as its weights arrive, and the next ones follow them in memory.
  DMLX_INLINE void stream(const Product& p) {
    const float* rows[kRows];
    find_rows(p, 0, rows);
    const auto* b = static_cast<const Element*>(p.b);
    const int64_t b_stride = p.b_stride;
    Fetcher fetcher(b, b_stride * sizeof(Element));
    for (int64_t k = 0; k != p.depth; ++k, b += b_stride) {
      fetcher.fetch<kPanelVectors * kLanes * sizeof(Element)>();
      step(rows, k, b);
    }
  }

  DMLX_INLINE void finish(const Product& p, int64_t row) {
    const auto add_matrix = [&](const float* first, int64_t stride) DMLX_LAMBDA {
      for_each_place(first, stride, [](Vec& sum, const float* at) DMLX_LAMBDA { sum += load(at); });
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
    for_each_place(c, c_stride, [](Vec& sum, float* at) DMLX_LAMBDA { store(at, sum); });
  }
};

DMLX_INLINE void finish_vector(const Product& p, const Finish& finish, Vec sum, int64_t row,
                               int64_t column, int64_t lanes) {
  float* c = p.c + row * p.c_stride + column;
  if (p.accumulates) sum += load_first(c, lanes);
  store_first(c, finished(sum, finish, row, column, lanes), lanes);
}

// Finishes a tile whose last vector is not whole, from memory.
void finish_ragged(const Product& p, int64_t row, int64_t rows, const Vec* sums, int64_t vectors) {
  const Finish finish = p.finish;
  for (int64_t i = 0; i < rows; ++i) {
    for_each_vector(p.columns, [&](int64_t j, int64_t lanes) DMLX_LAMBDA {
      finish_vector(p, finish, sums[i * vectors + j / kLanes], row + i, j, lanes);
    });
  }
}

template <int kRows, int kVectors, class Format>
void multiply_tiles(const Product& p, int64_t row, int64_t tiles, const Vec* bias,
                    Prefetcher& prefetcher) {
  for (; tiles > 0; --tiles, row += kRows) {
    Tile<kRows, kVectors, Format> tile;
    tile.for_each_sum([&](Vec& sum, int, int j) DMLX_LAMBDA { sum = bias[j]; });
    // The processor does not foresee stores to rows far apart, and enough steps hide their fetch.
    if (p.c_stride >= 256 && p.depth >= 32) {
      for (int i = 0; i < kRows; ++i) prefetch(p.c + (row + i) * p.c_stride, kVectors * kLanes);
    }
    if (kRows < 5 && p.rows == kRows && p.segments == 1 && p.upcoming_bytes > 0) {
      tile.stream(p);
    } else {
      tile.accumulate(p, row, prefetcher);
    }
    if (p.columns == kVectors * kLanes) {
      tile.finish(p, row);
    } else {
      Vec spilled[kRows * kVectors];
      tile.for_each_sum([&](Vec& sum, int i, int j)
                            DMLX_LAMBDA { spilled[i * kVectors + j] = sum; });
      finish_ragged(p, row, kRows, spilled, kVectors);
    }
  }
}

// For at most half a vector of columns. The lanes that would idle take every other step: a vector
// holds two rows of the panel, interleaved, and is multiplied by two neighbours from `a`.
template <int kRows>
void multiply_narrow(const Product& given, int64_t row, int64_t tiles, const Vec* bias,
                     Prefetcher& /*prefetcher*/) {
  const Product p = given;  // a local, which the stores cannot alias
  for (; tiles > 0; --tiles, row += kRows) {
    const float* rows[kRows];
    find_rows(p, row, rows);
    Vec sums[kRows] = {};
    const auto* b = static_cast<const float*>(p.b);
    for (int64_t segment = 0; segment < p.segments; ++segment) {
      int64_t k = segment * p.segment_stride;
      for (const int64_t last = k + (p.depth & -2); k != last; k += 2, b += 2 * p.b_stride) {
        const Vec panel = interleave<0>(load(b), load(b + p.b_stride));
        DMLX_UNROLL
        for (int i = 0; i < kRows; ++i) multiply_add(sums[i], panel, splat_pair(rows[i] + k));
      }
      if (p.depth % 2 == 0) continue;
      const Vec panel = interleave<0>(load(b), Vec{});
      DMLX_UNROLL
      for (int i = 0; i < kRows; ++i) sums[i] += panel * interleave<0>(splat(rows[i][k]), Vec{});
      b += p.b_stride;
    }
    DMLX_UNROLL
    for (int i = 0; i < kRows; ++i) {
      finish_vector(p, p.finish, add_pairs(sums[i]) + *bias, row + i, 0, p.columns);
    }
  }
}

using TileKernel = void (*)(const Product&, int64_t, int64_t, const Vec*, Prefetcher&);

template <int kVectors, class Format>
constexpr TileKernel kByRows[kTileRows] = {
    multiply_tiles<1, kVectors, Format>, multiply_tiles<2, kVectors, Format>,
    multiply_tiles<3, kVectors, Format>, multiply_tiles<4, kVectors, Format>,
    multiply_tiles<5, kVectors, Format>, multiply_tiles<6, kVectors, Format>};

constexpr TileKernel kNarrowByRows[kTileRows] = {multiply_narrow<1>, multiply_narrow<2>,
                                                 multiply_narrow<3>, multiply_narrow<4>,
                                                 multiply_narrow<5>, multiply_narrow<6>};

template <int kVectors = kPanelVectors>
const TileKernel* kernels_for(int64_t columns) {
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * kLanes) return kernels_for<kVectors - 1>(columns);
  }
  return kByRows<kVectors, WholeFloats>;
}

Prefetcher prefetcher_for(const Product& p, int64_t tiles) {
  if (p.upcoming_bytes == 0) return {reinterpret_cast<uintptr_t>(p.b), 0, false};
  const float per_step =
      static_cast<float>(p.upcoming_bytes) / static_cast<float>(tiles * p.segments * p.depth);
  const bool hurried =
      per_step * kSteps > 2 * kLineBytes || p.rows < 4 || p.b_type != DType::Float32;
  const auto pace = static_cast<int64_t>(per_step * (hurried ? 1 : kSteps)) + 1;
  return {reinterpret_cast<uintptr_t>(p.upcoming),
          static_cast<uintptr_t>(least(pace, 2 * kLineBytes)), hurried};
}

// The rows are shared out evenly, since a tile of one or two rows is far from full speed.
void multiply(const Product& p) {
  const TileKernel* by_rows = 2 * p.columns <= kLanes ? kNarrowByRows : kernels_for(p.columns);
  if (p.b_type == DType::Float16) by_rows = kByRows<kPanelVectors, HalfFloats<Float16>>;
  if (p.b_type == DType::BFloat16) by_rows = kByRows<kPanelVectors, HalfFloats<BFloat16>>;
  Vec bias[kPanelVectors] = {};
  for_each_vector(p.columns, [&](int64_t j, int64_t lanes)
                                 DMLX_LAMBDA { bias[j / kLanes] = bias_of(p.finish, j, lanes); });

  const auto tiles = static_cast<uint32_t>((p.rows + kTileRows - 1) / kTileRows);
  Prefetcher prefetcher = prefetcher_for(p, tiles);
  const int64_t height = static_cast<uint32_t>(p.rows) / tiles;
  const int64_t taller = p.rows - height * tiles;
  if (taller > 0) by_rows[height](p, 0, taller, bias, prefetcher);
  by_rows[height - 1](p, taller * (height + 1), tiles - taller, bias, prefetcher);
}

// Several columns of b at once keep several streams of memory busy.
template <int kColumns>
DMLX_INLINE void dot_some(const ThinProduct& p, int64_t first) {
  constexpr int64_t kBlock = 256 * kLanes;  // summed apart, for accuracy
  for (int64_t i = 0; i < p.rows; ++i) {
    Vec totals[kColumns] = {};
    for (int64_t start = 0; start < p.depth; start += kBlock) {
      const float* a = p.a + i * p.a_stride + start;
      const float* b = p.b + first * p.b_stride + start;
      Vec sums[kColumns] = {};
      for_each_vector(least(kBlock, p.depth - start), [&](int64_t k, int64_t lanes) DMLX_LAMBDA {
        const Vec factor = load_first(a + k, lanes);
        DMLX_UNROLL
        for (int j = 0; j < kColumns; ++j)
          sums[j] += factor * load_first(b + j * p.b_stride + k, lanes);
      });
      DMLX_UNROLL
      for (int j = 0; j < kColumns; ++j) totals[j] += sums[j];
    }
    DMLX_UNROLL
    for (int j = 0; j < kColumns; ++j)
      p.c[i * p.c_stride + first + j] = across_lanes<add>(totals[j])[0];
  }
}

void dot_columns(const ThinProduct& p) {
  int64_t column = 0;
  for (; column + 8 <= p.columns; column += 8) dot_some<8>(p, column);
  for (; column + 2 <= p.columns; column += 2) dot_some<2>(p, column);
  if (column < p.columns) dot_some<1>(p, column);
}

template <int kRows>
DMLX_INLINE void combine_some(const ThinProduct& p, int64_t first) {
  const float* b = p.b + first * p.b_stride;
  const int64_t b_stride = p.b_stride;
  for (int64_t i = 0; i < p.rows; ++i) {
    Vec factors[kRows];
    DMLX_UNROLL
    for (int k = 0; k < kRows; ++k) factors[k] = splat(p.a[i * p.a_stride + first + k]);
    float* c = p.c + i * p.c_stride;
    for_each_vector(p.columns, [&](int64_t j, int64_t lanes) DMLX_LAMBDA {
      Vec sum = {};
      DMLX_UNROLL
      for (int k = 0; k < kRows; ++k) sum += factors[k] * load_first(b + k * b_stride + j, lanes);
      store_first(c + j, first > 0 ? sum + load_first(c + j, lanes) : sum, lanes);
    });
  }
}

void combine_rows(const ThinProduct& p) {
  int64_t row = 0;
  for (; row + 8 <= p.depth; row += 8) combine_some<8>(p, row);
  for (; row < p.depth; ++row) combine_some<1>(p, row);
}

}  // namespace

void add_matmul(Kernels& table) {
  table.panel = kPanelVectors * kLanes;
  table.multiply = multiply;
  table.dot_columns = dot_columns;
  table.combine_rows = combine_rows;
}

}  // namespace dmlx::cpu::DMLX_ISA
