#include "tensor_desc.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/bytes.h"

namespace dmlx {
namespace {

struct TypeInfo {
  const char* name;
  int64_t size;
};

constexpr TypeInfo kTypes[kDTypeCount] = {
    {"bool", 1},     {"int8", 1},    {"int16", 2},   {"int32", 4},  {"int64", 8},
    {"uint8", 1},    {"uint16", 2},  {"uint32", 4},  {"uint64", 8}, {"float16", 2},
    {"bfloat16", 2}, {"float32", 4}, {"float64", 8},
};

int64_t minimum_bytes(DType dtype, const Shape& shape, const Strides& strides) {
  if (element_count(shape) == 0) return 0;
  int64_t last = 0;
  for (size_t i = 0; i < shape.size(); ++i) {
    require(strides[i] <= kMaxTensorBytes / shape[i], ErrorKind::Shape,
            "TensorDesc: the strides {} reach past the limit of {} bytes", strides,
            kMaxTensorBytes);
    last += (shape[i] - 1) * strides[i];
  }
  return round_up((last + 1) * item_size(dtype), 4);
}

void check_rank(int64_t rank) {
  require(rank >= 0 && rank <= static_cast<int64_t>(kMaxRank), ErrorKind::Shape,
          "a tensor has between 0 and {} axes, not {}", kMaxRank, rank);
}

}  // namespace

std::string to_text(DType dtype) { return kTypes[static_cast<int>(dtype)].name; }

int64_t item_size(DType dtype) { return kTypes[static_cast<int>(dtype)].size; }

void check_shape(const Shape& shape, DType dtype) {
  check_rank(std::ssize(shape));
  int64_t bytes = item_size(dtype);
  for (const int64_t size : shape) {
    require(size >= 0, ErrorKind::Shape, "the shape {} has a negative size", shape);
    // An empty tensor obeys the limit too, so that its strides cannot overflow.
    require(size <= kMaxTensorBytes / bytes, ErrorKind::Shape,
            "a {} tensor of shape {} is past the limit of {} bytes", dtype, shape, kMaxTensorBytes);
    bytes *= std::max<int64_t>(size, 1);
  }
}

void check_sizes(const Sizes& shape, DType dtype) {
  if (is_fixed(shape)) return check_shape(fixed(shape), dtype);
  check_rank(std::ssize(shape));
  Size bytes = item_size(dtype);
  for (const Size& size : shape) {
    require(allows_at_most(0, size), ErrorKind::Shape, "the shape {} has a negative size", shape);
    if (!identical(size, 0)) bytes *= size;
  }
  require(allows_at_most(bytes, kMaxTensorBytes), ErrorKind::Shape,
          "a {} tensor of shape {} is past the limit of {} bytes", dtype, shape, kMaxTensorBytes);
}

bool is_empty(const Sizes& shape) {
  return std::ranges::any_of(shape, [](const Size& size) { return size <= 0; });
}

template <class S>
S element_count(const std::vector<S>& shape) {
  return std::accumulate(shape.begin(), shape.end(), S{1}, std::multiplies());
}

template <class S>
std::vector<S> packed_strides(const std::vector<S>& shape) {
  std::vector<S> strides(shape.size());
  S stride = 1;
  for (size_t i = shape.size(); i-- > 0;) {
    strides[i] = stride;
    if (shape[i] != 0) stride *= shape[i];
  }
  return strides;
}

template <class S>
bool is_packed(const std::vector<S>& shape, const std::vector<S>& strides) {
  S stride = 1;
  for (size_t i = shape.size(); i-- > 0;) {
    if (shape[i] != 0 && shape[i] != 1 && strides[i] != stride) return false;
    stride *= shape[i];
  }
  return true;
}

bool is_permutation(const Axes& axes, size_t rank) {
  return axes.size() == rank && std::ranges::is_permutation(axes, all_axes(rank));
}

Axes all_axes(size_t rank) {
  Axes axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Axes swap_last_two(size_t rank) {
  Axes axes = all_axes(rank);
  std::swap(axes[rank - 2], axes[rank - 1]);
  return axes;
}

Axes inverse_permutation(const Axes& axes) {
  Axes inverse(axes.size());
  for (size_t i = 0; i < axes.size(); ++i) inverse[axes[i]] = static_cast<int64_t>(i);
  return inverse;
}

template <class S>
std::vector<S> permute(const std::vector<S>& values, const Axes& axes) {
  std::vector<S> result(axes.size());
  for (size_t i = 0; i < axes.size(); ++i) result[i] = values[axes[i]];
  return result;
}

template <class S>
std::vector<S> broadcast_strides(const std::vector<S>& shape, const std::vector<S>& strides,
                                 const std::vector<S>& target) {
  constexpr std::string_view kMessage = "cannot broadcast the shape {} to {}";
  require(shape.size() <= target.size(), ErrorKind::Shape, kMessage, shape, target);
  const size_t added = target.size() - shape.size();
  std::vector<S> result(target.size());
  for (size_t i = 0; i < shape.size(); ++i) {
    const bool kept = shape[i] == target[added + i];
    require(kept || shape[i] == 1, ErrorKind::Shape, kMessage, shape, target);
    if (kept) result[added + i] = strides[i];
  }
  return result;
}

template <class S>
std::optional<std::vector<S>> reshape_strides(const std::vector<S>& shape,
                                              const std::vector<S>& strides,
                                              const std::vector<S>& target) {
  if (is_packed(shape, strides) || element_count(shape) == 0) return packed_strides(target);
  // From the last axis on, each target axis takes its elements out of a run of source axes that
  // are evenly spaced: `run` elements, `stride` apart.
  std::vector<S> result(target.size());
  size_t source = shape.size();
  S run = 1;
  S stride = 1;
  for (size_t i = target.size(); i-- > 0;) {
    while (!divides(target[i], run) && run != target[i]) {
      if (source-- == 0) return std::nullopt;
      if (shape[source] == 1) continue;
      if (run == 1) stride = strides[source];
      if (strides[source] != stride * run) return std::nullopt;
      run *= shape[source];
    }
    result[i] = stride;
    stride *= target[i];
    run = run == target[i] ? S{1} : run / target[i];
  }
  return result;
}

template int64_t element_count(const Shape&);
template Size element_count(const Sizes&);
template Strides packed_strides(const Shape&);
template Sizes packed_strides(const Sizes&);
template bool is_packed(const Shape&, const Strides&);
template bool is_packed(const Sizes&, const Sizes&);
template Shape permute(const Shape&, const Axes&);
template Sizes permute(const Sizes&, const Axes&);
template Strides broadcast_strides(const Shape&, const Strides&, const Shape&);
template Sizes broadcast_strides(const Sizes&, const Sizes&, const Sizes&);
template std::optional<Strides> reshape_strides(const Shape&, const Strides&, const Shape&);
template std::optional<Sizes> reshape_strides(const Sizes&, const Sizes&, const Sizes&);

TensorDesc::TensorDesc(DType dtype, Shape shape, std::optional<Strides> strides, TensorFlags flags)
    : dtype_(dtype), shape_(std::move(shape)), flags_(flags) {
  check_shape(shape_, dtype_);
  strides_ = strides ? std::move(*strides) : packed_strides(shape_);
  require(strides_.size() == shape_.size() &&
              std::ranges::all_of(strides_, [](int64_t stride) { return stride >= 0; }),
          ErrorKind::Shape,
          "TensorDesc: the shape {} needs one stride of 0 or more per axis, got {}", shape_,
          strides_);
  total_bytes_ = minimum_bytes(dtype_, shape_, strides_);
}

TensorDesc TensorDesc::viewed_as(Shape shape, Strides strides) const {
  return TensorDesc(dtype_, std::move(shape), std::move(strides), flags_)
      .with_total_bytes(total_bytes_);
}

TensorDesc TensorDesc::transpose(const Axes& permutation) const {
  require(is_permutation(permutation, shape_.size()), ErrorKind::Shape,
          "transpose: {} is not a permutation of the axes of the shape {}", permutation, shape_);
  return viewed_as(permute(shape_, permutation), permute(strides_, permutation));
}

TensorDesc TensorDesc::broadcast_to(const Shape& shape, int64_t ignorable_tails) const {
  require(
      ignorable_tails >= 0 && ignorable_tails <= std::min(std::ssize(shape), std::ssize(shape_)),
      ErrorKind::Shape, "broadcast_to: the shapes {} and {} do not both have {} axes to ignore",
      shape_, shape, ignorable_tails);
  Shape target = shape;
  std::copy(shape_.end() - ignorable_tails, shape_.end(), target.end() - ignorable_tails);
  return viewed_as(target, broadcast_strides(shape_, strides_, target));
}

TensorDesc TensorDesc::ensure_minimum_rank(int64_t rank, Alignment alignment) const {
  check_rank(rank);
  const int64_t added = rank - std::ssize(shape_);
  if (added <= 0) return *this;
  Axes axes(shape_.size());
  std::iota(axes.begin(), axes.end(), alignment == Alignment::Leading ? 0 : added);
  return make_broadcast_compatible(rank, axes);
}

TensorDesc TensorDesc::make_broadcast_compatible(int64_t rank, const Axes& axes) const {
  check_rank(rank);
  const auto fits = [&](int64_t axis) {
    return axis >= 0 && axis < rank && std::ranges::count(axes, axis) == 1;
  };
  require(axes.size() == shape_.size() && std::ranges::all_of(axes, fits), ErrorKind::Shape,
          "make_broadcast_compatible: the shape {} needs {} distinct axes below {}, got {}", shape_,
          shape_.size(), rank, axes);
  Shape shape(rank, 1);
  Strides strides(rank, 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    shape[axes[i]] = shape_[i];
    strides[axes[i]] = strides_[i];
  }
  return viewed_as(std::move(shape), std::move(strides));
}

TensorDesc TensorDesc::with_total_bytes(int64_t total_bytes) const {
  const int64_t minimum = minimum_bytes(dtype_, shape_, strides_);
  require(total_bytes >= minimum && total_bytes % 4 == 0, ErrorKind::Shape,
          "TensorDesc: the total size must be a multiple of 4 and at least {} bytes, got {}",
          minimum, total_bytes);
  TensorDesc result = *this;
  result.total_bytes_ = total_bytes;
  return result;
}

}  // namespace dmlx
