// Copies between any two strided matrices.
#include "backends/cpu/kernels/simd.h"
#include "backends/cpu/kernels/table.h"

namespace dmlx::cpu::DMLX_ISA {
namespace {

// Each round of interleaving rotates the bits of an element's (row, column) index by one place.
DMLX_INLINE void transpose(Vec (&rows)[kLanes]) {
  DMLX_UNROLL
  for (int64_t round = 1; round < kLanes; round *= 2) {
    Vec next[kLanes];
    DMLX_UNROLL
    for (int64_t i = 0; i < kLanes / 2; ++i) {
      next[2 * i] = interleave<0>(rows[i], rows[i + kLanes / 2]);
      next[2 * i + 1] = interleave<1>(rows[i], rows[i + kLanes / 2]);
    }
    DMLX_UNROLL
    for (int64_t i = 0; i < kLanes; ++i) rows[i] = next[i];
  }
}

// to[i * to_stride + j] = from[j * from_stride + i]
void copy_transposed(float* to, int64_t to_stride, const float* from, int64_t from_stride,
                     int64_t rows, int64_t columns) {
  for (int64_t j = 0; j < columns; j += kLanes) {
    const int64_t width = least(kLanes, columns - j);
    for (int64_t i = 0; i < rows; i += kLanes) {
      const int64_t height = least(kLanes, rows - i);
      Vec block[kLanes];
      DMLX_UNROLL
      for (int64_t k = 0; k < kLanes; ++k) {
        block[k] = k < width ? load_first(from + (j + k) * from_stride + i, height) : Vec{};
      }
      transpose(block);
      DMLX_UNROLL
      for (int64_t k = 0; k < kLanes; ++k) {
        if (k < height) store_first(to + (i + k) * to_stride + j, block[k], width);
      }
    }
  }
}

template <class T>
void copy_each(void* to, Strides2 to_strides, const void* from, Strides2 from_strides, int64_t rows,
               int64_t columns) {
  if (columns < 8 && rows > columns) {
    return copy_each<T>(to, {to_strides.column, to_strides.row}, from,
                        {from_strides.column, from_strides.row}, columns, rows);
  }
  for (int64_t i = 0; i < rows; ++i) {
    T* out = static_cast<T*>(to) + i * to_strides.row;
    const T* in = static_cast<const T*>(from) + i * from_strides.row;
    if (to_strides.column == 1 && from_strides.column == 1) {
      __builtin_memmove(out, in, columns * sizeof(T));
    } else if (to_strides.column == 1 && from_strides.column == 0) {
      const T value = load<T>(in);
      for (int64_t j = 0; j < columns; ++j) store(out + j, value);
    } else {
      for (int64_t j = 0; j < columns; ++j) {
        store(out + j * to_strides.column, load<T>(in + j * from_strides.column));
      }
    }
  }
}

constexpr int64_t kColours = 3;

// Planes become pixels, as at the start of every network on images.
void interleave_colours(float* to, const float* from, int64_t from_stride, int64_t rows) {
  for (int64_t i = 0; i < rows; ++i) {
    DMLX_UNROLL
    for (int64_t j = 0; j < kColours; ++j) {
      store(to + i * kColours + j, load<uint32_t>(from + j * from_stride + i));
    }
  }
}

// The source's columns are neighbours, or all one element.
void copy_rows(float* to, int64_t to_stride, const float* from, Strides2 from_strides, int64_t rows,
               int64_t columns) {
  // The processor's own prefetching does not follow rows from one page to another.
  constexpr int64_t kPageFloats = 1024;
  const bool far_apart = from_strides.column == 1 && from_strides.row >= kPageFloats / 2;
  const int64_t ahead = far_apart ? 1 + kPageFloats / 2 / (columns + 32) : rows;
  for (int64_t i = 0; i < rows; ++i, to += to_stride, from += from_strides.row) {
    if (i + ahead < rows) prefetch(from + ahead * from_strides.row, least(columns, kPageFloats));
    if (from_strides.column == 0) {
      const Vec value = bit_cast<Vec>(Bits{} + load<uint32_t>(from));
      for_each_vector(columns, [&](int64_t j, int64_t n) { store_first(to + j, value, n); });
    } else {
      for_each_vector(
          columns, [&](int64_t j, int64_t n) { store_first(to + j, load_first(from + j, n), n); });
    }
  }
}

void copy_words(float* to, Strides2 to_strides, const float* from, Strides2 from_strides,
                int64_t rows, int64_t columns) {
  const bool by_rows = to_strides.column == 1 && columns > 2;
  const bool roomy = 4 * least(rows, columns) > kLanes;
  if (by_rows && (from_strides.column == 0 || from_strides.column == 1)) {
    copy_rows(to, to_strides.row, from, from_strides, rows, columns);
  } else if (by_rows && columns == kColours && to_strides.row == kColours &&
             from_strides.row == 1) {
    interleave_colours(to, from, from_strides.column, rows);
  } else if (roomy && by_rows && from_strides.row == 1) {
    copy_transposed(to, to_strides.row, from, from_strides.column, rows, columns);
  } else if (roomy && to_strides.row == 1 && from_strides.column == 1) {
    copy_transposed(to, to_strides.column, from, from_strides.row, columns, rows);
  } else {
    copy_each<uint32_t>(to, to_strides, from, from_strides, rows, columns);
  }
}

void copy(void* to, Strides2 to_strides, const void* from, Strides2 from_strides, int64_t rows,
          int64_t columns, int64_t item_bytes) {
  switch (item_bytes) {
    case 1:
      return copy_each<uint8_t>(to, to_strides, from, from_strides, rows, columns);
    case 2:
      return copy_each<uint16_t>(to, to_strides, from, from_strides, rows, columns);
    case 4:
      return copy_words(static_cast<float*>(to), to_strides, static_cast<const float*>(from),
                        from_strides, rows, columns);
    default:
      return copy_each<uint64_t>(to, to_strides, from, from_strides, rows, columns);
  }
}

}  // namespace

void add_copy(Kernels& table) { table.copy = copy; }

}  // namespace dmlx::cpu::DMLX_ISA
