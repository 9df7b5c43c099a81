#include <bit>
#include <cstring>
#include <limits>

#include "backends/cpu/scalar/arithmetic.h"
#include "backends/cpu/scalar/scalar.h"

namespace dmlx::cpu::scalar {
namespace {

// A float goes through a signed integer, so that a value just out of range wraps around as it does
// in NumPy. One far out of range, or NaN, gives that integer's lowest value.
template <class To, class From>
To convert(From value) {
  if constexpr (std::floating_point<From> && std::integral<To> && !std::same_as<To, bool>) {
    using Via = std::conditional_t<(sizeof(To) < 4 || std::same_as<To, int32_t>), int32_t, int64_t>;
    constexpr Via kLowest = std::numeric_limits<Via>::lowest();
    constexpr From kLimit = -static_cast<From>(kLowest);
    if constexpr (std::same_as<To, uint64_t>) {
      if (value >= kLimit && value < 2 * kLimit) return static_cast<To>(value);
    }
    return static_cast<To>(std::abs(value) < kLimit ? static_cast<Via>(value) : kLowest);
  } else {
    return static_cast<To>(value);
  }
}

template <class To, class From>
void cast(void* out, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    static_cast<To*>(out)[i] = convert<To>(static_cast<const From*>(a)[i]);
  }
}

template <int kBytes>
void copy(void* out, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  std::memmove(out, a, count * kBytes);
}

}  // namespace

Loop cast_loop(DType from, DType to) {
  return with_type(from, [&]<class From>(From) -> Loop {
    if (to == DType::Bool) return cast<bool, From>;
    return with_type(to, []<class To>(To) -> Loop { return cast<To, From>; });
  });
}

Loop bitcast_loop(DType to) {
  if (to == DType::Bool) return cast<bool, uint8_t>;
  const int64_t bytes = item_size(to);
  if (bytes <= 2) return bytes == 1 ? copy<1> : copy<2>;
  return bytes == 4 ? copy<4> : copy<8>;
}

// An inexact value takes whichever of its two neighbours is odd, and so never looks like a tie.
void narrow_to_odd(void* out, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const double exact = static_cast<const double*>(a)[i];
    const auto nearest = static_cast<float>(exact);
    auto bits = std::bit_cast<uint32_t>(nearest);
    if (std::abs(nearest) > std::abs(exact)) --bits;
    if (nearest != exact) bits |= 1;
    static_cast<float*>(out)[i] = std::bit_cast<float>(bits);
  }
}

}  // namespace dmlx::cpu::scalar
