// The kernels for Intel's matrix unit, AMX.
#pragma once

#include "backends/cpu/kernels/integer.h"

namespace dmlx::cpu {

// A register's row holds this many bfloat16 values.
inline constexpr int64_t kAmxDepth = 32;

// c = a b in bfloat16, for one panel. The depth is a multiple of kAmxDepth.
struct PairedProduct {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  const uint16_t* a;
  int64_t a_stride;
  const uint32_t* b;  // as `pair_rows` leaves it
  float* c;
  int64_t c_stride;
  bool accumulates;
  Finish finish;
};

struct AmxKernels {
  IntegerMultiply multiply_bytes;
  // Rounds to bfloat16, and fills up with zeros to a multiple of kAmxDepth.
  void (*narrow_row)(uint16_t* to, const float* x, int64_t count);
  // Rounds `count` rows of a float panel into kAmxDepth / 2 lines, which have a word for each
  // column that holds two rows. Missing rows are zeros.
  void (*pair_rows)(uint32_t* to, const float* panel, int64_t count);
  void (*multiply_pairs)(const PairedProduct& product);
};

}  // namespace dmlx::cpu
