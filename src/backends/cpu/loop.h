// The signatures that the plain loops and the vector kernels share.
#pragma once

#include <cstdint>

namespace dmlx::cpu {

// out[i] = f(a[i], b[i], c[i]) for i below `count`. Operands that f lacks are ignored. `out` may be
// the same array as an operand whose elements have its size.
using Loop = void (*)(void* out, const void* a, const void* b, const void* c, int64_t count);

// In elements.
struct Strides2 {
  int64_t row;
  int64_t column;
};

// c += a b
struct PlainProduct {
  int64_t rows;
  int64_t depth;
  int64_t columns;
  const void* a;
  Strides2 a_strides;
  const void* b;
  Strides2 b_strides;
  void* c;
  int64_t c_stride;
};
using ProductLoop = void (*)(const PlainProduct& product);

// Works down `columns` neighbouring columns of `length` elements each. Rows are `stride` apart,
// in `x` and, unless it is reduced to one row, in `out`.
using AxisLoop = void (*)(void* out, const void* x, int64_t length, int64_t columns,
                          int64_t stride);
inline constexpr int64_t kAxisColumns = 1024;  // the most that one call takes

}  // namespace dmlx::cpu
