#include "backends/cpu/scalar/sort_keys.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "backends/cpu/scalar/arithmetic.h"

namespace dmlx::cpu::scalar {
namespace {

template <class T>
struct Order {
  using Key = std::conditional_t<sizeof(T) == 8, int64_t, int32_t>;
  static constexpr Key kLargest = std::numeric_limits<Key>::max();
  static constexpr Key kSign = std::numeric_limits<Key>::min();
  static constexpr Key kOffset = std::is_unsigned_v<T> && sizeof(T) >= 4 ? kSign : 0;

  // Both zeros have one key, and so have all NaNs.
  static Key key(T value, bool descending) {
    const Key reversal = -Key{descending};
    if constexpr (std::floating_point<T>) {
      const auto bits = std::bit_cast<Key>(value);
      const Key sign = bits >> (8 * sizeof(Key) - 1);
      return (is_nan(value) ? kLargest : ((bits & kLargest) ^ sign) - sign) ^ reversal;
    } else {
      return static_cast<Key>(value) ^ kOffset ^ reversal;
    }
  }

  static T value(Key key, bool descending) {
    key ^= -Key{descending};
    if constexpr (std::floating_point<T>) {
      return std::bit_cast<T>(key < 0 ? -key | kSign : key);
    } else {
      return static_cast<T>(key ^ kOffset);
    }
  }
};

// Gives the compiler a loop over packed elements to vectorise.
template <class Visit>
void for_each_element(const SortRow& row, int64_t begin, int64_t end, const Visit& visit) {
  if (const int64_t stride = row.stride; stride == 1) {
    for (int64_t i = begin; i < end; ++i) visit(i, i);
  } else {
    for (int64_t i = begin; i < end; ++i) visit(i, i * stride);
  }
}

template <class T>
struct Values {
  using Key = Order<T>::Key;

  static bool encode(const SortRow& row, int64_t begin, int64_t end) {
    const auto* x = static_cast<const T*>(row.x);
    auto* keys = static_cast<Key*>(row.keys);
    Key lossy = 0;
    for_each_element(row, begin, end, [&, descending = row.descending](int64_t i, int64_t at) {
      const T value = x[at];
      keys[i] = Order<T>::key(value, descending);
      if constexpr (std::floating_point<T>) {
        lossy |= Key{is_nan(value)} | Key{std::bit_cast<Key>(value) == Order<T>::kSign};
      }
    });
    return lossy != 0;
  }

  static void decode(const SortRow& row, int64_t begin, int64_t end) {
    const auto* keys = static_cast<const Key*>(row.keys);
    auto* output = static_cast<T*>(row.output);
    for_each_element(row, begin, end, [=, descending = row.descending](int64_t i, int64_t at) {
      output[at] = Order<T>::value(keys[i], descending);
    });
  }

  // Puts the zeros and the NaNs back as they were, and in the order that they had.
  static void repair(const SortRow& row, const SortLongs& /*sort*/) {
    const auto first_place = [&](T value) {
      const auto* keys = static_cast<const Key*>(row.keys);
      const Key* found =
          std::lower_bound(keys, keys + row.length, Order<T>::key(value, row.descending));
      return static_cast<T*>(row.output) + (found - keys) * row.stride;
    };
    T* zero = first_place(0);
    T* nan = first_place(std::numeric_limits<T>::quiet_NaN());
    for_each_element(row, 0, row.length, [&](int64_t /*i*/, int64_t at) {
      const T value = static_cast<const T*>(row.x)[at];
      if (value != 0 && !is_nan(value)) return;
      T*& place = value == 0 ? zero : nan;
      *place = value;
      place += row.stride;
    });
  }
};

// A key holds the element's position in its low bits, which makes the sort stable, and above them
// as many of the value's leading bits as fit.
template <class T>
class Positions {
 public:
  static bool encode(const SortRow& row, int64_t begin, int64_t end) {
    const Positions positions(row);
    auto* keys = static_cast<int64_t*>(row.keys);
    for (int64_t i = begin; i < end; ++i) keys[i] = positions.key(i, 0);
    return positions.bits_ + kValueBits > 64;
  }

  static void decode(const SortRow& row, int64_t begin, int64_t end) {
    const int64_t mask = Positions(row).mask_;
    const auto* keys = static_cast<const int64_t*>(row.keys);
    auto* output = static_cast<int64_t*>(row.output);
    for_each_element(row, begin, end, [=](int64_t i, int64_t at) { output[at] = keys[i] & mask; });
  }

  static void repair(const SortRow& row, const SortLongs& sort) {
    Positions(row).break_ties(0, row.length, 0, sort);
  }

 private:
  static constexpr int kValueBits = 8 * sizeof(typename Order<T>::Key);

  explicit Positions(const SortRow& row)
      : row_(row),
        bits_(std::bit_width(static_cast<uint64_t>(row.length - 1))),
        mask_((int64_t{1} << bits_) - 1) {}

  // Without the first `known` bits of the value.
  int64_t key(int64_t position, int known) const {
    constexpr uint64_t kSign = uint64_t{1} << 63;
    const T value = static_cast<const T*>(row_.x)[position * row_.stride];
    const uint64_t bits = static_cast<uint64_t>(Order<T>::key(value, row_.descending))
                          << (64 - kValueBits);
    return (static_cast<int64_t>((bits ^ kSign) << known ^ kSign) & ~mask_) | position;
  }

  // Sorts each run of keys that tie by the value's next bits.
  void break_ties(int64_t begin, int64_t end, int known, const SortLongs& sort) const {
    known += 64 - bits_;
    if (known >= kValueBits) return;
    auto* keys = static_cast<int64_t*>(row_.keys);
    for (int64_t first = begin, last = begin; first < end; first = last) {
      while (last < end && (keys[last] ^ keys[first]) >> bits_ == 0) ++last;
      if (last - first == 1) continue;
      for (int64_t i = first; i < last; ++i) keys[i] = key(keys[i] & mask_, known);
      sort(keys + first, last - first);
      decode(row_, first, last);
      break_ties(first, last, known, sort);
    }
  }

  SortRow row_;
  int bits_;
  int64_t mask_;
};

}  // namespace

SortKeys keys_for_values(DType dtype) {
  return with_type(dtype, []<class T>(T) -> SortKeys {
    return {sizeof(typename Order<T>::Key), Values<T>::encode, Values<T>::decode,
            Values<T>::repair};
  });
}

SortKeys keys_for_positions(DType dtype) {
  return with_type(dtype, []<class T>(T) -> SortKeys {
    return {8, Positions<T>::encode, Positions<T>::decode, Positions<T>::repair};
  });
}

}  // namespace dmlx::cpu::scalar
