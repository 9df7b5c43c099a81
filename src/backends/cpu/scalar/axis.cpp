// Reductions, scans and matrix products.
#include <algorithm>
#include <array>

#include "backends/cpu/scalar/arithmetic.h"
#include "backends/cpu/scalar/scalar.h"

namespace dmlx::cpu::scalar {
namespace {

template <class T>
using Accumulator = std::conditional_t<std::floating_point<T>, double, T>;

// Halving the rows keeps a sum's error logarithmic in their number.
template <class T, auto kCombine>
void fold(Accumulator<T>* totals, const T* x, int64_t length, int64_t columns, int64_t stride) {
  constexpr int64_t kLeaf = 128;
  if (std::floating_point<T> && length > kLeaf) {
    std::array<Accumulator<T>, kAxisColumns> rest;
    const int64_t half = length / 2;
    fold<T, kCombine>(totals, x, half, columns, stride);
    fold<T, kCombine>(rest.data(), x + half * stride, length - half, columns, stride);
    for (int64_t j = 0; j < columns; ++j) totals[j] = kCombine(totals[j], rest[j]);
  } else if (columns == 1) {
    Accumulator<T> total = x[0];
    for (int64_t i = 1; i < length; ++i) total = kCombine(total, x[i * stride]);
    totals[0] = total;
  } else {
    std::copy_n(x, columns, totals);
    for (int64_t i = 1; i < length; ++i) {
      for (int64_t j = 0; j < columns; ++j) totals[j] = kCombine(totals[j], x[i * stride + j]);
    }
  }
}

template <class T, auto kCombine, bool kMean = false>
void reduce(void* out, const void* x, int64_t length, int64_t columns, int64_t stride) {
  std::array<Accumulator<T>, kAxisColumns> totals;
  fold<T, kCombine>(totals.data(), static_cast<const T*>(x), length, columns, stride);
  for (int64_t j = 0; j < columns; ++j) {
    if constexpr (kMean) totals[j] /= static_cast<double>(length);
    static_cast<T*>(out)[j] = static_cast<T>(totals[j]);
  }
}

template <class T, auto kCombine>
void scan(void* out, const void* x, int64_t length, int64_t columns, int64_t stride) {
  const auto* from = static_cast<const T*>(x);
  auto* to = static_cast<T*>(out);
  std::array<Accumulator<T>, kAxisColumns> totals;
  std::copy_n(from, columns, totals.data());
  std::copy_n(from, columns, to);
  for (int64_t i = stride; i < length * stride; i += stride) {
    for (int64_t j = 0; j < columns; ++j) {
      totals[j] = kCombine(totals[j], from[i + j]);
      to[i + j] = static_cast<T>(totals[j]);
    }
  }
}

template <class T, bool kLargest>
void find_extreme(void* out, const void* x, int64_t length, int64_t columns, int64_t stride) {
  for (int64_t j = 0; j < columns; ++j) {
    const T* column = static_cast<const T*>(x) + j;
    int64_t position = 0;
    T best = column[0];
    for (int64_t i = 1; i < length && !is_nan(best); ++i) {
      const T value = column[i * stride];
      if (kLargest ? value <= best : value >= best) continue;
      best = value;
      position = i;
    }
    static_cast<int64_t*>(out)[j] = position;
  }
}

template <class T>
AxisLoop axis_loop_for(Op op) {
  using Total = Accumulator<T>;
  switch (op) {
    case Op::ReduceSum:
      return reduce<T, add<Total>>;
    case Op::ReduceProd:
      return reduce<T, multiply<Total>>;
    case Op::ReduceMin:
      return reduce<T, minimum<Total>>;
    case Op::ReduceMax:
      return reduce<T, maximum<Total>>;
    case Op::ArgMin:
      return find_extreme<T, false>;
    case Op::ArgMax:
      return find_extreme<T, true>;
    case Op::CumSum:
      return scan<T, add<Total>>;
    case Op::CumProd:
      return scan<T, multiply<Total>>;
    default:
      if constexpr (std::floating_point<T>) {
        if (op == Op::ReduceMean) return reduce<T, add<Total>, true>;
      }
      return nullptr;
  }
}

template <class T>
void add_scaled(T* sums, T factor, const T* row, int64_t stride, int64_t count) {
  if (stride == 1) {
    for (int64_t j = 0; j < count; ++j) sums[j] = add(sums[j], multiply(factor, row[j]));
  } else {
    for (int64_t j = 0; j < count; ++j) sums[j] = add(sums[j], multiply(factor, row[j * stride]));
  }
}

template <class T>
void add_product(const PlainProduct& p) {
  for (int64_t i = 0; i < p.rows; ++i) {
    for (int64_t k = 0; k < p.depth; ++k) {
      add_scaled(static_cast<T*>(p.c) + i * p.c_stride,
                 static_cast<const T*>(p.a)[i * p.a_strides.row + k * p.a_strides.column],
                 static_cast<const T*>(p.b) + k * p.b_strides.row, p.b_strides.column, p.columns);
    }
  }
}

}  // namespace

AxisLoop axis_loop(Op op, DType operand) {
  const AxisLoop loop = with_type(operand, [&]<class T>(T) { return axis_loop_for<T>(op); });
  require(loop != nullptr, ErrorKind::Unsupported, "the CPU engine has no {} for {}", op, operand);
  return loop;
}

ProductLoop product_loop(DType dtype) {
  return with_type(dtype, []<class T>(T) -> ProductLoop { return add_product<T>; });
}

}  // namespace dmlx::cpu::scalar
