// The vector kernels of one instruction set.
//
// Each file in this folder is compiled once per instruction set, into the namespace DMLX_ISA. None
// may call an inline function or template from outside that namespace, the standard library's
// included: the linker keeps one copy of those, and it might keep the AVX-512 one.
#pragma once

#include "backends/cpu/loop.h"
#include "graph/ops.h"

namespace dmlx::cpu {

// Which operand of a binary loop is one element instead of an array.
enum class Uniform : uint8_t { Neither, First, Second };

using Copy = void (*)(void* to, Strides2 to_strides, const void* from, Strides2 from_strides,
                      int64_t rows, int64_t columns, int64_t item_bytes);

// What a kernel does to its results before it stores them: clamp(x + biases + residual, low, high).
struct Finish {
  const float* biases[2];  // each has one value for each column, or is null
  const float* residual;   // or null
  int64_t residual_stride;
  bool clamps;
  float low;
  float high;
};

inline constexpr int64_t kByteValues = 256;
inline constexpr int64_t kTileRows = 6;

// c = a b, for one panel of b: at most `Kernels::panel` columns.
struct Product {
  int64_t rows;
  int64_t columns;
  // A row of `a` is `segments` runs of `depth` floats, `segment_stride` apart. Row r starts at
  // a + row_offsets[r], or without offsets at a + r * a_stride.
  const float* a;
  int64_t a_stride;
  const int64_t* row_offsets;
  int64_t depth;
  int64_t segments;
  int64_t segment_stride;
  // Rows are readable in whole vectors. Those of a 16-bit type are a whole panel wide.
  const void* b;
  int64_t b_stride;
  DType b_type;
  float* c;
  int64_t c_stride;
  bool accumulates;  // adds to c
  Finish finish;
  // What the next product will read from far memory. It is fetched a little with each step.
  const void* upcoming;
  int64_t upcoming_bytes;
};

// A panel of quantised weights, as a sequence of groups of `group` rows. Each has a scale for each
// of `Kernels::panel` columns, a zero point of that type unless all share one, and the lines of its
// levels. A line has four bytes for each column, which hold four rows, or with nibbles eight: the
// first four in the low halves of the bytes.
struct QuantizedPanel {
  const void* data;
  int64_t group;
  int64_t group_bytes;
  bool has_nibbles;
  DType scale_type;
  bool shares_zero;
  float zero;
};

// Of one group of a row of signed bytes.
struct RowGroup {
  float scale;
  float sum;
};

// c = a b for one panel, where each row of `a` is `groups` whole groups of signed bytes.
struct QuantizedProduct {
  int64_t rows;
  int64_t columns;
  int64_t groups;
  const int8_t* a;
  const RowGroup* a_groups;
  QuantizedPanel b;
  float* c;
  int64_t c_stride;
  Finish finish;
};

using QuantizedKernel = void (*)(const QuantizedProduct& product);

// A product of a few rows, which reads each element of b once, where it lies.
struct ThinProduct {
  const float* a;
  int64_t a_stride;
  int64_t rows;
  const float* b;
  int64_t b_stride;
  int64_t columns;
  int64_t depth;
  float* c;
  int64_t c_stride;
};

// A few rows by the keys or the values of a cache: `keys` rows of `width` elements.
struct CacheProduct {
  const float* a;
  int64_t a_stride;
  int64_t rows;
  const void* cache;
  DType type;
  int64_t cache_stride;
  int64_t keys;
  int64_t width;
  float* c;
  int64_t c_stride;
};

// One output row of a window operator that keeps channels, or small groups of them, apart. Pixels
// are packed.
struct WindowRow {
  const float* x;  // the first input row under the window
  int64_t x_stride;
  int64_t rows;  // of the window, that lie inside the input
  int64_t width;
  int64_t channels;
  int64_t taps;  // this and the next three are along the row
  int64_t step;
  int64_t dilation;
  int64_t pad;
  // [rows, group, taps, channels]. Weight (row, turn, tap, c) takes channel c ^ turn to channel c.
  const float* weights;
  int64_t group;  // a power of two, up to `Kernels::lanes`
  float divisor;  // of an average
  float* out;
  int64_t out_width;
  Finish finish;
};

// One tile of Winograd's F(m x m, 3 x 3): m + 2 input pixels, and as many points, along each side.
struct WinogradTile {
  int64_t channels;
  float* points;  // each point's channels, writable in whole vectors
  int64_t point_stride;
  // The tile's first pixel is `offset` floats into the image, and may lie outside it. Only pixels
  // from `first` up to `end`, counted within the tile, are inside.
  float* image;
  int64_t offset;
  Strides2 strides;
  Strides2 first;
  Strides2 end;
  Finish finish;  // of the output; the residual starts at the tile's first pixel
  int64_t width;  // of the output, in pixels
};

inline constexpr int kLargestWinograd = 4;
// Where the transforms for m = 2, 3 and 4 evaluate their polynomials, besides at infinity. For
// m = 4, places that are nearly each other's reciprocals give less than half the rounding error of
// the usual 1 and 2.
inline constexpr float kWinogradPlaces[3][5] = {
    {0, 1, -1}, {0, 1, -1, 2}, {0, 0.625, -0.625, 1.5, -1.5}};

// The softmax of one row, which may arrive in pieces.
struct RunningSoftmax {
  float peak;
  float total;  // of exp(score - peak)
};

// The keys before `low` and those from `high` on are left to sort, each among themselves.
struct SortSplit {
  int64_t low;
  int64_t high;
};

// Sorts signed integers in place.
struct Sorter {
  void (*sort)(void* keys, int64_t count);
  SortSplit (*split)(void* keys, int64_t count);  // the first step, for more than 256 keys
};

struct AmxKernels;
struct IntegerKernels;

struct Kernels {
  const char* name;
  int64_t lanes;  // floats in a vector
  int64_t panel;  // a multiple of `lanes`

  Copy copy;
  // These four give null where only a plain loop exists.
  Loop (*float_loop)(Op op, Uniform uniform);
  Loop (*cast_loop)(DType from, DType to);
  AxisLoop (*axis_loop)(Op op);  // of float32
  ProductLoop (*product_loop)(DType dtype);

  // rint(a / b) + c for single floats b and c, limited to unsigned bytes, or to signed ones.
  Loop quantize[2];
  Loop dequantize[2];  // (a - c) * b, likewise
  Loop look_up;        // b[a], in a table of kByteValues bytes

  Sorter sort32;
  Sorter sort64;

  void (*normalize)(float* out, const float* x, int64_t count, float epsilon, bool centres);
  // Replaces each score s by exp(scale * s + mask - peak), after raising the peak to cover them.
  // Returns the factor by which the weights of earlier pieces shrink. The mask may be null.
  float (*weigh_scores)(float* scores, int64_t count, float scale, const float* mask,
                        RunningSoftmax& state);
  // Zeros the scores that a selecting mask replaces.
  void (*clear_hidden)(float* scores, const float* mask, int64_t count);
  void (*score_keys)(const CacheProduct& product);  // c = a cache', written in whole fours
  void (*mix_values)(const CacheProduct& product);  // c = a cache

  void (*multiply)(const Product& product);
  void (*dot_columns)(const ThinProduct& product);   // b's columns are packed, `b_stride` apart
  void (*combine_rows)(const ThinProduct& product);  // its rows are

  // Writes rows of `panel` floats. Both `first` and `count` are multiples of 8.
  void (*widen_panel)(const QuantizedPanel& panel, int64_t first, int64_t count, float* to);
  // These three are null where there are no integer kernels. The first rounds a row of `count`
  // floats to whole groups of bytes.
  void (*round_row)(const float* x, int64_t count, int64_t group, int8_t* to, RowGroup* groups);
  QuantizedKernel multiply_quantized;
  QuantizedKernel multiply_quantized_vnni;

  const IntegerKernels* integer;
  const IntegerKernels* integer_with_dots;  // needs VNNI or NEON's dot products, and may be null
  const AmxKernels* amx;                    // null unless the instruction set is AVX-512

  void (*depthwise)(const WindowRow& row);
  void (*max_pool)(const WindowRow& row);
  void (*average_pool)(const WindowRow& row);
  // Indexed by m, from 2.
  void (*to_winograd[kLargestWinograd + 1])(const WinogradTile& tile);
  void (*from_winograd[kLargestWinograd + 1])(const WinogradTile& tile);
  void (*spread_winograd)(const WinogradTile& tile);  // the transpose of from_winograd[4]
};

namespace baseline {
const Kernels& kernels();
}
namespace avx2 {
const Kernels& kernels();
}
namespace avx512 {
const Kernels& kernels();
}

}  // namespace dmlx::cpu
