#include "backends/directml/lowering/views.h"

#include <algorithm>

#include "backends/directml/lowering/arithmetic.h"

namespace dmlx::directml {
namespace {

int64_t product(const Shape& shape, size_t begin, size_t end) {
  int64_t count = 1;
  for (size_t i = begin; i < end; ++i) count *= shape[i];
  return count;
}

Value permuted(Value x, const Axes& axes) {
  x.shape = permute(x.shape, axes);
  x.strides = permute(x.strides, axes);
  return x;
}

Value repeated(Value x, const Shape& shape) {
  x.strides = broadcast_strides(x.shape, x.strides, shape);
  x.shape = shape;
  return x;
}

// Brings each axis to its place in turn, as a transpose of rank 4.
Value transpose_by_steps(Value x, const Axes& axes) {
  const Shape original = x.shape;
  Axes order = all_axes(axes.size());
  for (size_t to = 0; to < axes.size(); ++to) {
    const auto place = std::ranges::find(order, axes[to]);
    const auto from = static_cast<size_t>(place - order.begin());
    if (from == to) continue;
    const Shape shape = permute(original, order);
    const Shape parts = {product(shape, 0, to), product(shape, to, from), shape[from],
                         product(shape, from + 1, shape.size())};
    x = permuted(reshape(x, parts), {0, 2, 1, 3});
    std::rotate(order.begin() + static_cast<ptrdiff_t>(to), place, place + 1);
  }
  return reshape(x, permute(original, axes));
}

Value broadcast_by_steps(Value x, const Shape& target) {
  Shape shape = x.shape;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == target[axis]) continue;
    x = reshape(x, shape_around(shape, axis));
    shape[axis] = target[axis];
    x = repeated(x, shape_around(shape, axis));
  }
  return reshape(x, target);
}

}  // namespace

Value copy(const Value& x) { return map(DMLX_ELEMENTWISE(ELEMENT_WISE_IDENTITY), {x}); }

Value reshape(const Value& x, const Shape& shape) {
  const bool must_flatten = shape.size() > kMaxOperatorRank;
  std::optional<Strides> strides = reshape_strides(x.shape, x.strides, shape);
  if (!strides || (must_flatten && !reshape_strides(x.shape, x.strides, {element_count(shape)}))) {
    return {x.network, copy(x).source, x.dtype, shape, packed_strides(shape)};
  }
  return {x.network, x.source, x.dtype, shape, std::move(*strides)};
}

Value transpose(const Value& x, const Axes& axes) {
  return axes.size() <= kMaxOperatorRank ? permuted(x, axes) : transpose_by_steps(x, axes);
}

Value broadcast(const Value& x, const Shape& shape) {
  return shape.size() <= kMaxOperatorRank ? repeated(x, shape) : broadcast_by_steps(x, shape);
}

Value reinterpret(const Value& x, DType dtype) {
  Value result = x;
  result.dtype = dtype;
  for (int64_t& stride : result.strides) stride *= item_size(x.dtype) / item_size(dtype);
  return result;
}

DType integer_type(int64_t item_bytes, bool is_signed) {
  switch (item_bytes) {
    case 1:
      return is_signed ? DType::Int8 : DType::UInt8;
    case 2:
      return is_signed ? DType::Int16 : DType::UInt16;
    case 4:
      return is_signed ? DType::Int32 : DType::UInt32;
    default:
      return is_signed ? DType::Int64 : DType::UInt64;
  }
}

Value as_unsigned(const Value& x) {
  return reinterpret(x, integer_type(item_size(x.dtype), false));
}

Value as_signed(const Value& x) { return reinterpret(x, integer_type(item_size(x.dtype), true)); }

Shape shape_around(const Shape& shape, int64_t axis) {
  return {product(shape, 0, axis), shape[axis], product(shape, axis + 1, shape.size())};
}

Value around(const Value& x, int64_t axis) { return reshape(x, shape_around(x.shape, axis)); }

Shape with_size(Shape shape, int64_t axis, int64_t size) {
  shape[axis] = size;
  return shape;
}

Value number(const Value& like, double value) {
  uint64_t pattern = 0;
  write_element(reinterpret_cast<std::byte*>(&pattern), like.dtype, value);
  return bits(like, pattern);
}

Value bits(const Value& like, uint64_t pattern) {
  const ConstantPtr element = Constant::copy_of(&pattern, item_size(like.dtype));
  const SourceId source = like.network->weight(element, like.dtype, {}).source;
  return {like.network, source, like.dtype, like.shape, Strides(like.shape.size(), 0)};
}

}  // namespace dmlx::directml
