// Slicing, joining, padding and indexing, which move every type bit for bit.
#include <algorithm>
#include <cstdlib>

#include "backends/directml/lowering/operators.h"

namespace dmlx::directml {
namespace {

constexpr int64_t kMiddle = 1;  // the axis in question, of a value seen `around` it

Value slice_window(const Value& x, const Shape& starts, const Shape& steps, const Shape& shape) {
  std::vector<UINT> offsets;
  std::vector<UINT> extents;
  std::vector<INT> strides;
  for (size_t i = 0; i < shape.size(); ++i) {
    const int64_t step = shape[i] == 1 ? 1 : steps[i];
    require(std::abs(step) <= INT32_MAX, ErrorKind::Unsupported, "a step of {} is too long", step);
    const int64_t last = starts[i] + (shape[i] - 1) * step;
    offsets.push_back(static_cast<UINT>(std::min(starts[i], last)));  // rule 89
    extents.push_back(static_cast<UINT>(std::abs(last - starts[i]) + 1));
    strides.push_back(static_cast<INT>(step));
  }
  const auto describe = [offsets, extents, strides](const Tensors& t) {
    return DML_SLICE1_OPERATOR_DESC{
        t.in[0],        t.out[0],       static_cast<UINT>(offsets.size()),
        offsets.data(), extents.data(), strides.data()};
  };
  return x.network->add({DMLX_OPERATOR(SLICE1), describe}, {x}, x.dtype, shape);
}

Value pad_with_constant(const Value& x, const Constant& filler, const Shape& before,
                        const Shape& after) {
  // DML_SCALAR_UNION has no member for float16.
  const Value input = x.dtype == DType::Float16 ? as_unsigned(x) : x;
  DML_SCALAR_UNION value = {};
  std::memcpy(value.Bytes, filler.load().get(), item_size(x.dtype));
  Shape shape = x.shape;
  for (size_t i = 0; i < shape.size(); ++i) shape[i] += before[i] + after[i];
  const auto describe = [type = storage_type(input.dtype), value, start = to_uints(before),
                         end = to_uints(after)](const Tensors& t) {
    return DML_PADDING1_OPERATOR_DESC{t.in[0],      t.out[0],  DML_PADDING_MODE_CONSTANT,
                                      type,         value,     static_cast<UINT>(start.size()),
                                      start.data(), end.data()};
  };
  return reinterpret(
      x.network->add({DMLX_OPERATOR(PADDING1), describe}, {input}, input.dtype, shape), x.dtype);
}

Value pad_by_joining(Value x, const Value& filler, const Shape& before, const Shape& after) {
  for (int64_t axis = 0; axis < std::ssize(before); ++axis) {
    const auto border = [&](int64_t size) {
      return Value{x.network, filler.source, x.dtype, with_size(x.shape, axis, size),
                   Strides(x.shape.size(), 0)};
    };
    std::vector<Value> parts = {x};
    if (before[axis] > 0) parts.insert(parts.begin(), border(before[axis]));
    if (after[axis] > 0) parts.push_back(border(after[axis]));
    x = concat(parts, axis);
  }
  return x;
}

// As [1, k, 1], each from 0 to size - 1: DirectML takes a bad index without a word (rule 88).
Value checked_indices(const Value& indices, int64_t size) {
  const Value wide = size > INT32_MAX ? convert(indices, DType::Int64) : indices;
  const Value index = reshape(wide, {1, indices.shape[0], 1});
  const auto count = static_cast<double>(size);
  return larger(smaller(select(index < 0, index + count, index), count - 1), 0);
}

// For x [outer, n, inner] and k indices in range.
Value take(const Value& x, const Value& indices) {
  const int64_t count = element_count(indices.shape);
  const auto describe = [](const Tensors& t) {
    return DML_GATHER_OPERATOR_DESC{t.in[0], t.in[1], t.out[0], kMiddle, /*IndexDimensions=*/1};
  };
  return x.network->add({DMLX_OPERATOR(GATHER), describe}, {x, reshape(indices, {1, 1, count})},
                        x.dtype, with_size(x.shape, kMiddle, count));
}

Value put(const Value& x, const Value& indices, const Value& updates) {
  const auto describe = [](const Tensors& t) {
    return DML_SCATTER_ELEMENTS_OPERATOR_DESC{t.in[0], t.in[1], t.in[2], t.out[0], kMiddle};
  };
  return x.network->add({DMLX_OPERATOR(SCATTER_ELEMENTS), describe},
                        {x, broadcast(indices, updates.shape), updates}, x.dtype, x.shape);
}

// Slice i of the result is slice i - distance of x, or `filler` where there is none.
Value moved(const Value& x, int64_t distance, double filler) {
  const int64_t gap = std::abs(distance);
  const Value kept = slice_axis(x, kMiddle, distance < 0 ? gap : 0, x.shape[kMiddle] - gap);
  return pad(kept, number(x, filler), {0, distance > 0 ? gap : 0, 0},
             {0, distance < 0 ? gap : 0, 0});
}

// DirectML cannot merge writes. So sort the updates by index and scan each run of equal indices,
// in log2(k) steps. A run's last slice then holds its total; the others go to a spare slice.
Value put_combining(Op combine, const Value& x, const Value& indices, const Value& updates) {
  const int64_t size = x.shape[kMiddle];
  const int64_t count = indices.shape[kMiddle];
  if (count == 1) return put(x, indices, elementwise(combine, {take(x, indices), updates}));

  const Value order = arg_sort(indices, kMiddle, /*descending=*/false);
  const Value sorted = take(indices, order);
  Value totals = take(updates, order);
  for (int64_t distance = 1; distance < count; distance *= 2) {
    const Value same_run = broadcast(equal(sorted, moved(sorted, distance, -1)), totals.shape);
    totals = select(same_run, elementwise(combine, {moved(totals, distance, 0), totals}), totals);
  }
  const Value targets =
      select(equal(sorted, moved(sorted, -1, -1)), static_cast<double>(size), sorted);
  const Value with_spare = pad(x, number(x, 0), {0, 0, 0}, {0, 1, 0});
  const Value merged = put(with_spare, targets, elementwise(combine, {take(x, sorted), totals}));
  return slice_axis(merged, kMiddle, 0, size);
}

}  // namespace

Value slice(const Value& x, const Shape& starts, const Shape& steps, const Shape& shape) {
  if (shape.empty()) return x;
  if (shape.size() <= kMaxOperatorRank) return slice_window(x, starts, steps, shape);
  Value result = x;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    result = slice_axis(result, axis, starts[axis], shape[axis], steps[axis]);
  }
  return result;
}

Value slice_axis(const Value& x, int64_t axis, int64_t start, int64_t size, int64_t step) {
  if (size == x.shape[axis] && step == 1) return x;
  const Value rows = around(x, axis);
  const Value part =
      slice_window(rows, {0, start, 0}, {1, step, 1}, with_size(rows.shape, kMiddle, size));
  return reshape(part, with_size(x.shape, axis, size));
}

Value concat(const std::vector<Value>& parts, int64_t axis) {
  const Value& first = parts[0];
  if (parts.size() == 1) return first;
  const bool fold = first.shape.size() > kMaxOperatorRank;
  std::vector<std::optional<Value>> inputs;
  Shape shape = with_size(first.shape, axis, 0);
  for (const Value& part : parts) {
    inputs.emplace_back(fold ? around(part, axis) : part);
    shape[axis] += part.shape[axis];
  }
  const auto describe = [count = static_cast<UINT>(parts.size()),
                         along = static_cast<UINT>(fold ? kMiddle : axis)](const Tensors& t) {
    return DML_JOIN_OPERATOR_DESC{count, t.in[0], t.out[0], along};
  };
  return reshape(first.network->add({DMLX_OPERATOR(JOIN), describe}, std::move(inputs), first.dtype,
                                    fold ? shape_around(shape, axis) : shape),
                 shape);
}

Value pad(const Value& x, const Value& filler, const Shape& before, const Shape& after) {
  const Shape none(before.size(), 0);
  if (before == none && after == none) return x;
  const ConstantPtr constant = x.network->source(filler.source).weight;
  return constant && x.shape.size() <= kMaxOperatorRank
             ? pad_with_constant(x, *constant, before, after)
             : pad_by_joining(x, filler, before, after);
}

Value gather(const Value& x, const Value& indices, int64_t axis) {
  return reshape(take(around(x, axis), checked_indices(indices, x.shape[axis])),
                 with_size(x.shape, axis, indices.shape[0]));
}

Value scatter(const Value& x, const Value& indices, const Value& updates, int64_t axis,
              std::optional<Op> combine) {
  const Value rows = around(x, axis);
  const Value targets = checked_indices(indices, x.shape[axis]);
  const Value news = around(updates, axis);
  if (!combine) return reshape(put(rows, targets, news), x.shape);
  return reshape(convert(put_combining(*combine, widen(rows), targets, widen(news)), x.dtype),
                 x.shape);
}

}  // namespace dmlx::directml
