// NumPy's arithmetic on single elements, free of undefined behaviour.
#pragma once

#include <cmath>
#include <concepts>
#include <type_traits>

#include "tensor_desc.h"

namespace dmlx::cpu::scalar {

// Calls `visit` with a value of the type that holds `dtype`.
template <class Visit>
auto with_type(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::Int8:
      return visit(int8_t{});
    case DType::Int16:
      return visit(int16_t{});
    case DType::Int32:
      return visit(int32_t{});
    case DType::Int64:
      return visit(int64_t{});
    case DType::Bool:
    case DType::UInt8:
      return visit(uint8_t{});
    case DType::UInt16:
      return visit(uint16_t{});
    case DType::UInt32:
      return visit(uint32_t{});
    case DType::UInt64:
      return visit(uint64_t{});
    case DType::Float32:
      return visit(float{});
    case DType::Float64:
      return visit(double{});
    default:
      fail(ErrorKind::Unsupported, "the CPU engine cannot compute in {}", dtype);
  }
}

// The type in which sums and products of T wrap around instead of overflowing.
template <class T>
using Wrapping = std::conditional_t<std::floating_point<T>, T,
                                    std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>>;

template <class T>
T add(T a, T b) {
  return static_cast<T>(Wrapping<T>(a) + Wrapping<T>(b));
}
template <class T>
T subtract(T a, T b) {
  return static_cast<T>(Wrapping<T>(a) - Wrapping<T>(b));
}
template <class T>
T multiply(T a, T b) {
  return static_cast<T>(Wrapping<T>(a) * Wrapping<T>(b));
}
template <class T>
T negative(T a) {
  return static_cast<T>(std::floating_point<T> ? -Wrapping<T>(a) : 0 - Wrapping<T>(a));
}

template <class T>
bool is_nan(T a) {
  if constexpr (std::floating_point<T>) return std::isnan(a);
  return false;
}
template <class T>
bool is_negative(T a) {
  if constexpr (std::is_signed_v<T>) return a < 0;
  return false;
}

template <class T>
T maximum(T a, T b) {
  return a > b || is_nan(a) ? a : b;
}
template <class T>
T minimum(T a, T b) {
  return a < b || is_nan(a) ? a : b;
}

}  // namespace dmlx::cpu::scalar
