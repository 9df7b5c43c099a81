// Element types, shapes and strides.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "sizes/assumptions.h"

namespace dmlx {

// A Bool is one byte. dmlx writes 0 or 1, and reads any other value as true.
enum class DType : uint8_t {
  Bool,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Float16,
  BFloat16,
  Float32,
  Float64,
};
inline constexpr int kDTypeCount = 13;

std::string to_text(DType dtype);  // NumPy's name
int64_t item_size(DType dtype);
constexpr bool is_float(DType dtype) { return dtype >= DType::Float16; }
constexpr bool is_narrow_float(DType d) { return d == DType::Float16 || d == DType::BFloat16; }
constexpr bool is_signed_integer(DType d) { return d >= DType::Int8 && d <= DType::Int64; }
constexpr bool is_unsigned_integer(DType d) { return d >= DType::UInt8 && d <= DType::UInt64; }
constexpr bool is_byte(DType d) { return d == DType::Int8 || d == DType::UInt8; }
constexpr bool is_integer(DType d) { return is_signed_integer(d) || is_unsigned_integer(d); }

// Calls `visit` with a zero of the C++ type that stores `dtype`: its bits, for a narrow float.
template <class Visit>
auto with_storage_type(DType dtype, const Visit& visit) {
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
    case DType::Float16:
    case DType::BFloat16:
    case DType::UInt16:
      return visit(uint16_t{});
    case DType::UInt32:
      return visit(uint32_t{});
    case DType::UInt64:
      return visit(uint64_t{});
    case DType::Float32:
      return visit(float{});
    case DType::Float64:
      break;
  }
  return visit(double{});
}

using Shape = std::vector<int64_t>;
using Strides = std::vector<int64_t>;  // in elements
using Axes = std::vector<int64_t>;

inline constexpr size_t kMaxRank = 16;
inline constexpr int64_t kMaxTensorBytes = int64_t{1} << 40;

// Throws for a negative size, or a shape past the limits above.
void check_shape(const Shape& shape, DType dtype);
void check_sizes(const Sizes& shape, DType dtype);  // as far as `allows` can tell
bool is_empty(const Sizes& shape);

// `S` is int64_t or Size.
template <class S = int64_t>
S element_count(const std::vector<S>& shape);
template <class S = int64_t>
std::vector<S> packed_strides(const std::vector<S>& shape);
// Row-major with no gaps. The stride of an axis of size 1 never matters.
template <class S = int64_t>
bool is_packed(const std::vector<S>& shape, const std::vector<S>& strides);
Axes all_axes(size_t rank);       // 0, 1, ..., rank - 1
Axes swap_last_two(size_t rank);  // transposes a batch of matrices
bool is_permutation(const Axes& axes, size_t rank);
Axes inverse_permutation(const Axes& axes);
// result[i] = values[axes[i]]
template <class S = int64_t>
std::vector<S> permute(const std::vector<S>& values, const Axes& axes);
// Stride 0 repeats an axis without copying: [3] seen as [2, 3] has strides [0, 1].
template <class S = int64_t>
std::vector<S> broadcast_strides(const std::vector<S>& shape, const std::vector<S>& strides,
                                 const std::vector<S>& target);
// The strides that show the same elements in the shape `target`, unless that takes a copy.
template <class S = int64_t>
std::optional<std::vector<S>> reshape_strides(const std::vector<S>& shape,
                                              const std::vector<S>& strides,
                                              const std::vector<S>& target);

enum class TensorFlags : uint8_t { None, OwnedByDevice };
enum class Alignment : uint8_t { Leading, Trailing };

// A tensor in a buffer as DirectML sees it: no offset and no negative strides. The methods that
// make a view keep the total size, as both ends of a DirectML graph edge must agree on it.
class TensorDesc {
 public:
  TensorDesc(DType dtype, Shape shape, std::optional<Strides> strides = {},
             TensorFlags flags = TensorFlags::None);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  const Strides& strides() const { return strides_; }
  TensorFlags flags() const { return flags_; }
  // At least (1 + the sum of (size - 1) * stride) * item size, rounded up to a multiple of 4.
  int64_t total_bytes() const { return total_bytes_; }

  [[nodiscard]] TensorDesc transpose(const Axes& permutation) const;
  // The last `ignorable_tails` axes keep their own sizes, as a matrix product's operands do.
  [[nodiscard]] TensorDesc broadcast_to(const Shape& shape, int64_t ignorable_tails = 0) const;
  // [2, 3] at rank 4 is [2, 3, 1, 1] when Leading and [1, 1, 2, 3] when Trailing.
  [[nodiscard]] TensorDesc ensure_minimum_rank(int64_t rank, Alignment alignment) const;
  // Puts axis i at axes[i]: [2, 3] at rank 4 with axes [0, 3] is [2, 1, 1, 3].
  [[nodiscard]] TensorDesc make_broadcast_compatible(int64_t rank, const Axes& axes) const;
  [[nodiscard]] TensorDesc with_total_bytes(int64_t total_bytes) const;

  bool operator==(const TensorDesc&) const = default;

 private:
  TensorDesc viewed_as(Shape shape, Strides strides) const;

  DType dtype_;
  Shape shape_;
  Strides strides_;
  TensorFlags flags_;
  int64_t total_bytes_;
};

}  // namespace dmlx
