// Turns the int32 sums of an 8-bit kernel into its results.
#pragma once

#include "backends/cpu/kernels/integer.h"
#include "backends/cpu/kernels/simd.h"

namespace dmlx::cpu::DMLX_ISA {

// Part of a panel of the result, small enough for the first-level cache.
struct Sums {
  static constexpr int64_t kRows = 32;

  Bits values[kRows][kPanelVectors];
};

// Finishes the first `rows` of the sums, which belong at `row` and `column` of the result.
void requantize(const Sums& sums, const Requantization& finish, int64_t row, int64_t rows,
                int64_t column, int64_t columns);

}  // namespace dmlx::cpu::DMLX_ISA
