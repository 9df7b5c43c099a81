// NumPy's arithmetic on single elements, free of undefined behaviour.
#pragma once

#include <cmath>
#include <concepts>
#include <type_traits>

#include "tensor_desc.h"

namespace dmlx::cpu::scalar {

// As `with_storage_type`, for the types whose storage C++ can compute in.
template <class Visit>
auto with_type(DType dtype, const Visit& visit) {
  require(!is_narrow_float(dtype), ErrorKind::Unsupported, "the CPU engine cannot compute in {}",
          dtype);
  return with_storage_type(dtype, visit);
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
