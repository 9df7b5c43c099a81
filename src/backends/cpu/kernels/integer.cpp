// Exact products, depthwise convolutions and max pooling of bytes.
#include "backends/cpu/kernels/fetch.h"
#include "backends/cpu/kernels/integer_sums.h"
#include "backends/cpu/kernels/table.h"

namespace dmlx::cpu::DMLX_ISA {
namespace {

constexpr uint32_t kTopBits = 0x80808080;

template <bool kDots>
constexpr bool kSplitsRows = !kDots && !kSignedActivations;

template <int kBytes>
DMLX_INLINE void copy_ends(uint8_t* to, int64_t to_stride, const ByteRows rows) {
  const uint8_t* from = rows.first;
  for (int64_t i = 0; i < rows.rows; ++i, to += to_stride, from += rows.stride) {
    for (int64_t at = 0; at + kBytes < rows.bytes; at += kBytes) {
      __builtin_memcpy(to + at, from + at, kBytes);
    }
    __builtin_memcpy(to + rows.bytes - kBytes, from + rows.bytes - kBytes, kBytes);
  }
}

// A row's last piece may overlap the one before it.
void copy_rows(uint8_t* to, int64_t to_stride, const ByteRows& from) {
  if (from.bytes >= kBytesInVector) return copy_ends<kBytesInVector>(to, to_stride, from);
  if (from.bytes >= 16) return copy_ends<16>(to, to_stride, from);
  if (from.bytes >= 8) return copy_ends<8>(to, to_stride, from);
  if (from.bytes >= 4) return copy_ends<4>(to, to_stride, from);
  copy_ends<1>(to, to_stride, from);
}

template <bool kDots>
void prepare_rows(uint8_t* to, int64_t to_stride, const ByteRows& given, bool flips,
                  int32_t* sums) {
  const ByteRows from = given;
  const int64_t last = (from.bytes - 1) / kBytesInVector * kBytesInVector;
  const Bits flip = Bits{} + (flips ? kTopBits : 0);
  const Bits last_flip = load_first_bytes(&flip, from.bytes - last);
  for (int64_t i = 0; i < from.rows; ++i, to += to_stride) {
    const uint8_t* row = from.first + i * from.stride;
    Bits total = {};
    const auto put = [&](int64_t at, Bits bytes) DMLX_LAMBDA {
      if (sums != nullptr) add_quads<kDots>(total, bytes, Bits{} + 0x01010101);
      if constexpr (kSplitsRows<kDots>) {
        store(to + at, bytes & 0x00ff00ff);
        store(to + to_stride / 2 + at, bytes >> 8 & 0x00ff00ff);
      } else {
        store(to + at, bytes);
      }
    };
    for (int64_t at = 0; at < last; at += kBytesInVector) put(at, load<Bits>(row + at) ^ flip);
    put(last, load_first_bytes(row + last, from.bytes - last) ^ last_flip);
    if (sums == nullptr) continue;
    uint32_t sum = 0;
    DMLX_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) sum += total[lane];
    sums[i] = static_cast<int32_t>(sum);
  }
}

template <int kRows, int kVectors>
struct Tile {
  Bits sums[kRows][kVectors];

  // Calls `visit(sum, row, vector)`.
  template <class Visit>
  DMLX_INLINE void for_each(const Visit& visit) {
    DMLX_UNROLL
    for (int i = 0; i < kRows; ++i) {
      DMLX_UNROLL
      for (int j = 0; j < kVectors; ++j) visit(sums[i][j], i, j);
    }
  }

  // Sum (i, j) gains `multiply(sum, a(i), b(j))`.
  template <class A, class B, class Multiply>
  DMLX_INLINE void add_outer(const A& a, const B& b, const Multiply& multiply) {
    Bits weights[kVectors];
    DMLX_UNROLL
    for (int j = 0; j < kVectors; ++j) weights[j] = b(j);
    for_each([&](Bits& sum, int i, int j) DMLX_LAMBDA { multiply(sum, a(i, j), weights[j]); });
  }

  template <bool kDots, class A>
  DMLX_INLINE void add_line(const A& a, const void* line) {
    add_outer(
        a, [=](int j) DMLX_LAMBDA { return load<Bits>(static_cast<const Bits*>(line) + j); },
        [](Bits& sum, Bits x, Bits w) DMLX_LAMBDA { add_quads<kDots>(sum, x, w); });
  }
};

template <int kRows, int kVectors, bool kDots>
void multiply_tile(const IntegerProduct& p, int64_t row, const PanelRow& starts, PanelRow* to,
                   Fetcher& shared) {
  Tile<kRows, kVectors> tile;
  tile.for_each([&](Bits& sum, int /*i*/, int j) DMLX_LAMBDA { sum = starts[j]; });
  Fetcher fetcher = shared;
  const int64_t stride = p.a_stride;
  // `add(quads, line)` takes each line of the panel in turn.
  const auto walk = [&](const uint8_t* a, bool fetches, const auto& add) DMLX_LAMBDA {
    const int8_t* line = p.b;
    for (const uint8_t* end = a + 4 * p.quads; a != end; line += kVectors * kBytesInVector) {
      if (fetches) fetcher.fetch<kPanelVectors * kBytesInVector / (kRows < 5 ? 1 : 2)>();
      add([=](int i, int /*j*/) DMLX_LAMBDA { return Bits{} + load<uint32_t>(a + i * stride); },
          line);
      a += 4;
      keep_stepping(a);
    }
  };
  if constexpr (kSplitsRows<kDots>) {
#ifdef __x86_64__
    // Both halves in one loop would need more registers than AVX2 has.
    DMLX_UNROLL
    for (int half = 0; half < 2; ++half) {
      walk(p.a + row * stride + half * (stride / 2), half == 0,
           [&](const auto& pairs, const int8_t* line) DMLX_LAMBDA {
             tile.add_outer(
                 pairs,
                 [=](int j) DMLX_LAMBDA {
                   return signed_half(load<Bits>(line + j * kBytesInVector), half);
                 },
                 [](Bits& sum, Bits x, Bits w) DMLX_LAMBDA { add_pairs_of_products(sum, x, w); });
           });
    }
#endif
  } else {
    walk(p.a + row * stride, true, [&](const auto& quads, const int8_t* line) DMLX_LAMBDA {
      tile.template add_line<kDots>(quads, line);
    });
  }
  shared = fetcher;
  tile.for_each([&](Bits& sum, int i, int j) DMLX_LAMBDA { to[i][j] = sum; });
}

using TileKernel = void (*)(const IntegerProduct&, int64_t, const PanelRow&, PanelRow*, Fetcher&);

template <bool kDots, int kVectors = kPanelVectors>
const TileKernel* tiles_by_rows(int64_t columns) {
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * kLanes) return tiles_by_rows<kDots, kVectors - 1>(columns);
  }
  static constexpr TileKernel kByRows[kTileRows] = {
      multiply_tile<1, kVectors, kDots>, multiply_tile<2, kVectors, kDots>,
      multiply_tile<3, kVectors, kDots>, multiply_tile<4, kVectors, kDots>,
      multiply_tile<5, kVectors, kDots>, multiply_tile<6, kVectors, kDots>};
  return kByRows;
}

template <bool kDots>
void multiply_panel(const IntegerProduct& p, const Requantization& finish) {
  const TileKernel* by_rows = tiles_by_rows<kDots>(p.columns);
  PanelRow starts;
  find_starts(starts, p.terms, 0, finish, p.column, p.columns);
  const int64_t tiles = (p.rows + kTileRows - 1) / kTileRows;
  const int64_t height = p.rows / tiles;
  const int64_t taller = p.rows % tiles;
  // One tile runs a little behind its fetches. Several share the fetching of the next panel.
  Fetcher fetcher(tiles == 1 ? p.b : p.upcoming, (4 * kPanel + tiles - 1) / tiles);
  Sums sums;
  for (int64_t row = 0, tile = 0; tile < tiles;) {
    int64_t held = 0;
    for (; tile < tiles && held + kTileRows <= Sums::kRows; ++tile) {
      const int64_t rows = height + (tile < taller ? 1 : 0);
      by_rows[rows - 1](p, row + held, starts, sums.values + held, fetcher);
      held += rows;
    }
    finish_sums(sums, p, finish, row, held);
    row += held;
  }
}

template <bool kDots>
void multiply(const IntegerProduct& product, const Requantization& finish) {
  for_each_panel(product, [&](const IntegerProduct& p) { multiply_panel<kDots>(p, finish); });
}

DMLX_INLINE void store_interleaved(uint32_t* to, Bits (&rows)[4]) {
#ifdef __x86_64__
  // Unpacking works within each 128 bits, so each of those first gets a part of every result.
  Native x[4];
  DMLX_UNROLL
  for (int i = 0; i < 4; ++i) {
    const Bits row = rows[i];
#ifdef __AVX512F__
    x[i] = bit_cast<Native>(
        __builtin_shufflevector(row, row, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
#elif defined(__AVX2__)
    x[i] = bit_cast<Native>(__builtin_shufflevector(row, row, 0, 2, 4, 6, 1, 3, 5, 7));
#else
    x[i] = bit_cast<Native>(row);
#endif
  }
  const auto put = [](uint32_t* at, Native upper, Native lower) DMLX_LAMBDA {
    store(at, DMLX_X86(unpacklo_epi16)(upper, lower));
    store(at + kLanes, DMLX_X86(unpackhi_epi16)(upper, lower));
  };
  put(to, DMLX_X86(unpacklo_epi8)(x[0], x[1]), DMLX_X86(unpacklo_epi8)(x[2], x[3]));
  put(to + 2 * kLanes, DMLX_X86(unpackhi_epi8)(x[0], x[1]), DMLX_X86(unpackhi_epi8)(x[2], x[3]));
#else
  vst4q_u8(reinterpret_cast<uint8_t*>(to), load<uint8x16x4_t>(rows));
#endif
}

void interleave_rows(uint32_t* to, const uint8_t* const (&given)[4], int64_t count, bool flips) {
  const uint8_t* const rows[4] = {given[0], given[1], given[2], given[3]};
  const uint32_t flip = flips ? kTopBits : 0;
  const auto put = [&](int64_t at, int64_t bytes) DMLX_LAMBDA {
    Bits parts[4];
    DMLX_UNROLL
    for (int i = 0; i < 4; ++i) parts[i] = load_first_bytes(rows[i] + at, bytes) ^ flip;
    store_interleaved(to + at, parts);
  };
  int64_t at = 0;
  for (; at + kBytesInVector <= count; at += kBytesInVector) put(at, kBytesInVector);
  if (at < count) put(at, count - at);
}

template <int kVectors, bool kDots>
void slide_panel(const IntegerLine& given, const Requantization& finish, int64_t channel) {
  const int64_t columns = least(kPanel, given.channels - channel);
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * kLanes) {
      return slide_panel<kVectors - 1, kDots>(given, finish, channel);
    }
  }
  const IntegerLine line = given;
  PanelRow starts;
  find_starts(starts, line.terms, channel, finish, channel, columns);
  Sums sums;
  for (int64_t first = 0; first < line.pixels; first += Sums::kRows) {
    const int64_t pixels = least(Sums::kRows, line.pixels - first);
    for (int64_t done = 0; done < pixels; done += kLinePixels) {
      Tile<kLinePixels, kVectors> tile;
      const auto add_taps = [&](const uint32_t* weights) DMLX_LAMBDA {
        for (int64_t tap = 0; tap < line.taps; ++tap, weights += line.weight_stride) {
          const uint32_t* x =
              line.planes + (first + done) * line.pixel_stride + line.tap_offsets[tap] + channel;
          const auto quads = [&](int i, int j) DMLX_LAMBDA {
            return load<Bits>(x + i * line.pixel_stride + j * kLanes);
          };
          tile.template add_line<kDots>(quads, weights);
        }
      };
      if (line.terms.zeros == nullptr) {
        tile.for_each([&](Bits& sum, int /*i*/, int j) DMLX_LAMBDA { sum = starts[j]; });
      } else {
        tile.for_each([](Bits& sum, int /*i*/, int /*j*/) DMLX_LAMBDA { sum = Bits{}; });
        add_taps(line.weights + line.taps * line.weight_stride + channel);
        tile.for_each([&](Bits& sum, int /*i*/, int j) DMLX_LAMBDA { sum = starts[j] - sum; });
      }
      add_taps(line.weights + channel);
      tile.for_each([&](Bits& sum, int i, int j) DMLX_LAMBDA { sums.values[done + i][j] = sum; });
    }
    requantize(sums, finish, line.row + first, pixels, channel, columns);
  }
}

template <bool kDots>
void depthwise(const IntegerLine& line, const Requantization& finish) {
  for (int64_t channel = 0; channel < line.channels; channel += kPanel) {
    slide_panel<kPanelVectors, kDots>(line, finish, channel);
  }
}

template <bool kSigned>
void max_pool(const PooledLine& given) {
  using Levels = uint8_t __attribute__((vector_size(kBytesInVector)));
  constexpr uint32_t kFlip = kSigned ? kTopBits : 0;
  const PooledLine line = given;
  const int64_t gap = line.dilation * line.channels;
  for (int64_t pixel = 0; pixel < line.out_width; ++pixel) {
    int64_t left = (pixel * line.step - line.pad) * line.channels;
    const int64_t right = least(left + line.taps * gap, line.x.bytes);
    if (left < 0) left += (gap - 1 - left) / gap * gap;
    for (int64_t channel = 0; channel < line.channels; channel += kBytesInVector) {
      const int64_t count = least(kBytesInVector, line.channels - channel);
      Levels most = {};
      for (int64_t row = 0; row < line.x.rows; ++row) {
        const uint8_t* x = line.x.first + row * line.x.stride + channel;
        for (int64_t at = left; at < right; at += gap) {
          const auto levels = bit_cast<Levels>(load_first_bytes(x + at, count) ^ kFlip);
          most = levels > most ? levels : most;
        }
      }
      store_first_bytes(line.out + pixel * line.channels + channel, bit_cast<Bits>(most) ^ kFlip,
                        count);
    }
  }
}

template <bool kDots>
constexpr IntegerKernels kKernels = {.takes_signed = kSignedActivations,
                                     .takes_split_rows = kSplitsRows<kDots>,
                                     .copy_rows = copy_rows,
                                     .prepare_rows = prepare_rows<kDots>,
                                     .multiply = multiply<kDots>,
                                     .interleave = interleave_rows,
                                     .depthwise = depthwise<kDots>,
                                     .max_pool = {max_pool<false>, max_pool<true>}};

}  // namespace

void add_integer(Kernels& table) {
  table.integer = &kKernels<false>;
#if defined(__AVX2__) || defined(__aarch64__)
  table.integer_with_dots = &kKernels<true>;
#endif
}

}  // namespace dmlx::cpu::DMLX_ISA
