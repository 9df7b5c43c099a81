// The kernels for exact products of 8-bit activations and 8-bit weights.
//
// Weights are signed bytes. Activations are unsigned, or signed where `takes_signed` says so.
// Either changes kind by flipping its top bit, which moves its zero point along with it. A quad is
// the four bytes, consecutive in the sum, that one lane multiplies at once.
#pragma once

#include "backends/cpu/kernels/kernels.h"

namespace dmlx::cpu {

// clamp(rint(x / divisor), low, high)
struct Rounding {
  float divisor;
  float low;
  float high;
};

// What becomes of a matrix of int32 sums. The steps come in this order, and each rounds to float32.
struct Requantization {
  const int32_t* integer_bias;  // for each column, or null. With int32 `output`, the only step.
  const float* factors;         // for each column, or null to use `factor`
  float factor;
  const float* bias;  // for each column, or null

  bool regrids;  // to `grid`, and back by multiplying with `grid_scale`
  Rounding grid;
  float grid_scale;

  const void* residual;  // or null. Bytes are added as (x - residual_zero) * residual_scale.
  DType residual_type;
  int64_t residual_stride;
  int32_t residual_zero;
  float residual_scale;

  // Floats are only clamped. Bytes are rounded, and then raised by `zero`.
  Rounding last;
  int32_t zero;
  DType output_type;
  void* output;
  int64_t output_stride;
};

// What both kinds of product know of their columns, readable in whole vectors.
struct ColumnTerms {
  int32_t a_zero;
  const int32_t* sums;   // of the weights less their zero point
  const int32_t* zeros;  // of the weights, or null if all are 0
};

// Rows of activations by consecutive panels of weights, from `row` and `column` of the result on.
struct IntegerProduct {
  int64_t row;
  int64_t rows;
  int64_t column;
  int64_t columns;
  int64_t quads;
  const uint8_t* a;  // as `prepare_rows` leaves them
  int64_t a_stride;
  const int32_t* row_sums;  // needed if the weights have zero points
  // A panel has a line for each quad of the depth, of as many vectors as cover its columns.
  const int8_t* b;
  ColumnTerms terms;
  const void* upcoming;  // the weights to fetch during the last panel
};

using IntegerMultiply = void (*)(const IntegerProduct& product, const Requantization& finish);

// A line of a depthwise convolution, from `row` of the result on. Each pixel of a plane has a quad
// for each channel, which holds four rows of the window.
struct IntegerLine {
  int64_t row;
  int64_t pixels;
  int64_t channels;
  const uint32_t* planes;  // readable for kLinePixels more results, and a vector further
  int64_t pixel_stride;
  int64_t taps;
  const int64_t* tap_offsets;
  // For each tap, a quad for each channel. If there are zero points, as many lines follow that hold
  // those in place of the weights.
  const uint32_t* weights;
  int64_t weight_stride;
  ColumnTerms terms;
};

inline constexpr int kLinePixels = 4;

struct ByteRows {
  const uint8_t* first;
  int64_t stride;
  int64_t rows;
  int64_t bytes;  // of each
};

// One line of a max pooling's output. Pixels are packed.
struct PooledLine {
  ByteRows x;  // the lines of the input under the window
  int64_t channels;
  int64_t taps;  // this and the next three are along the line
  int64_t step;
  int64_t dilation;
  int64_t pad;
  uint8_t* out;
  int64_t out_width;
};

struct IntegerKernels {
  bool takes_signed;
  // Without dot products, a row is two runs of 16-bit values: its even bytes, then its odd ones.
  bool takes_split_rows;

  void (*copy_rows)(uint8_t* to, int64_t to_stride, const ByteRows& from);
  // Flips each byte's top bit if asked, splits the row if it must be, and fills its last quad with
  // zeros. It writes whole vectors. `sums` may be null.
  void (*prepare_rows)(uint8_t* to, int64_t to_stride, const ByteRows& from, bool flips,
                       int32_t* sums);
  IntegerMultiply multiply;

  // Quad i takes byte i of each row. It writes whole panels of quads.
  void (*interleave)(uint32_t* to, const uint8_t* const (&rows)[4], int64_t count, bool flips);
  void (*depthwise)(const IntegerLine& line, const Requantization& finish);
  void (*max_pool[2])(const PooledLine& line);  // of unsigned bytes, and of signed ones
};

}  // namespace dmlx::cpu
