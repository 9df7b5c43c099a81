// Applies a Finish to one vector of results.
#pragma once

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/simd.h"

namespace dmlx::cpu::DMLX_ISA {

DMLX_INLINE Vec bias_of(const Finish& finish, int64_t column, int64_t lanes) {
  if (finish.biases[0] == nullptr) return Vec{};
  const Vec first = load_first(finish.biases[0] + column, lanes);
  return finish.biases[1] == nullptr ? first : first + load_first(finish.biases[1] + column, lanes);
}

DMLX_INLINE Vec clamped(Vec value, const Finish& finish) {
  return at_most(at_least(value, splat(finish.low)), splat(finish.high));
}

// The value has its bias already.
DMLX_INLINE Vec finished(Vec value, const Finish& finish, int64_t row, int64_t column,
                         int64_t lanes) {
  if (finish.residual != nullptr) {
    value += load_first(finish.residual + row * finish.residual_stride + column, lanes);
  }
  return finish.clamps ? clamped(value, finish) : value;
}

}  // namespace dmlx::cpu::DMLX_ISA
