// Matrix products in float64 and wide integers: the tile of matmul.cpp, without its refinements.
#include "backends/cpu/kernels/simd.h"
#include "backends/cpu/kernels/table.h"

namespace dmlx::cpu::DMLX_ISA {
namespace {

constexpr int kVectors = 2;
constexpr int64_t kPassDepth = 128;  // keeps the panel in the first-level cache

template <class T, class V>
struct Panel {
  static constexpr int64_t kWidth = kVectors * sizeof(V) / sizeof(T);

  T values[kPassDepth][kWidth];
  int64_t depth;
  int64_t columns;

  void fill(const T* b, Strides2 strides) {
    for (int64_t k = 0; k < depth; ++k, b += strides.row) {
      if (columns == kWidth && strides.column == 1) {
        __builtin_memcpy(values[k], b, sizeof(values[k]));
        continue;
      }
      for (int64_t j = 0; j < kWidth; ++j) values[k][j] = j < columns ? b[j * strides.column] : 0;
    }
  }

  // A tile short of rows repeats its last one.
  void add_product(T* c, int64_t c_stride, const T* a, Strides2 strides, int64_t rows) const {
    V sums[kTileRows][kVectors] = {};
    for (int64_t k = 0; k < depth; ++k) {
      DMLX_UNROLL
      for (int i = 0; i < kTileRows; ++i) {
        const T factor = a[least(i, rows - 1) * strides.row + k * strides.column];
        DMLX_UNROLL
        for (int j = 0; j < kVectors; ++j) {
          sums[i][j] += load<V>(values[k] + j * kWidth / kVectors) * factor;
        }
      }
    }
    T totals[kTileRows][kWidth];
    DMLX_UNROLL
    for (int i = 0; i < kTileRows * kVectors; ++i) {
      store(totals[i / kVectors] + i % kVectors * kWidth / kVectors,
            sums[i / kVectors][i % kVectors]);
    }
    for (int64_t i = 0; i < rows; ++i, c += c_stride) {
      int64_t j = 0;
      for (; j + kWidth / kVectors <= columns; j += kWidth / kVectors) {
        store(c + j, load<V>(c + j) + load<V>(totals[i] + j));
      }
      for (; j < columns; ++j) c[j] += totals[i][j];
    }
  }
};

template <class T, class V>
void add_product(const PlainProduct& p) {
  const auto* a = static_cast<const T*>(p.a);
  const auto* b = static_cast<const T*>(p.b);
  alignas(64) Panel<T, V> panel;
  for (int64_t k = 0; k < p.depth; k += kPassDepth) {
    panel.depth = least(kPassDepth, p.depth - k);
    for (int64_t j = 0; j < p.columns; j += panel.kWidth) {
      panel.columns = least(panel.kWidth, p.columns - j);
      panel.fill(b + k * p.b_strides.row + j * p.b_strides.column, p.b_strides);
      for (int64_t i = 0; i < p.rows; i += kTileRows) {
        panel.add_product(static_cast<T*>(p.c) + i * p.c_stride + j, p.c_stride,
                          a + i * p.a_strides.row + k * p.a_strides.column, p.a_strides,
                          least(kTileRows, p.rows - i));
      }
    }
  }
}

ProductLoop product_loop(DType dtype) {
  using Doubles = double __attribute__((vector_size(sizeof(Vec))));
  using Longs = uint64_t __attribute__((vector_size(sizeof(Vec))));
  if (dtype == DType::Float64) return add_product<double, Doubles>;
  if (dtype == DType::Int32 || dtype == DType::UInt32) return add_product<uint32_t, Bits>;
  if (dtype == DType::Int64 || dtype == DType::UInt64) return add_product<uint64_t, Longs>;
  return nullptr;
}

}  // namespace

void add_wide(Kernels& table) { table.product_loop = product_loop; }

}  // namespace dmlx::cpu::DMLX_ISA
