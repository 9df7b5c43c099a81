// Operators that move elements without looking at them.
#include <algorithm>
#include <cstdlib>

#include "operators/operator.h"

namespace standin {
namespace {

constexpr int64_t kOutside = -1;

// For each axis, the input coordinate that each output coordinate reads, or kOutside for `fill`.
Kernel remap_axes(const std::vector<std::vector<int64_t>>& sources, Bits fill) {
  return [=](const Views& in, const Views& out) {
    Sizes at(sources.size());
    for (uint64_t i = 0; i < out[0].count; ++i, advance(at, out[0].sizes)) {
      bool inside = true;
      uint64_t from = 0;
      for (size_t axis = 0; axis < at.size(); ++axis) {
        inside = inside && sources[axis][at[axis]] != kOutside;
        from = from * in[0].sizes[axis] + sources[axis][at[axis]];
      }
      out[0].set(i, inside ? in[0][from] : fill);
    }
  };
}

Kernel slice(Builder& op) {
  const auto& desc = op.fields<DML_SLICE1_OPERATOR_DESC>();
  const Tensor x = op.input(desc.InputTensor, kAnyType);
  const Sizes sizes = declared_sizes(desc.OutputTensor);
  op.output(desc.OutputTensor, only(x.type), sizes);
  require(desc.DimensionCount == x.rank() && sizes.size() == x.rank(), 89, "the ranks differ");
  std::vector<std::vector<int64_t>> sources(x.rank());
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    const int64_t offset = desc.InputWindowOffsets[axis];
    const int64_t window = desc.InputWindowSizes[axis];
    const int64_t step = desc.InputWindowStrides[axis];
    const auto length = static_cast<int64_t>(sizes[axis]);
    require(window > 0 && offset + window <= static_cast<int64_t>(x.sizes[axis]) && step != 0, 89,
            "axis ", axis, " of ", x.sizes, " has no window of ", window, " from ", offset,
            " with step ", step);
    require(length <= 1 + (window - 1) / std::abs(step), 89, "the output outgrows the window");
    const int64_t first = step > 0 ? offset : offset + window - 1;
    for (int64_t i = 0; i < length; ++i) sources[axis].push_back(first + i * step);
  }
  return remap_axes(sources, 0);
}

Kernel pad(Builder& op) {
  const auto& desc = op.fields<DML_PADDING1_OPERATOR_DESC>();
  const Tensor x = op.input(desc.InputTensor, kAnyType);
  require(desc.PaddingMode == DML_PADDING_MODE_CONSTANT, kReference, "the stand-in lacks the mode");
  require(desc.PaddingValueDataType == x.type, kReference, "the value is not ", name_of(x.type));
  require(desc.DimensionCount == x.rank(), kReference, "DimensionCount is not the rank");
  Sizes sizes;
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    sizes.push_back(x.sizes[axis] + desc.StartPadding[axis] + desc.EndPadding[axis]);
  }
  op.output(desc.OutputTensor, only(x.type), sizes);
  std::vector<std::vector<int64_t>> sources;
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    auto& source = sources.emplace_back(sizes[axis], kOutside);
    for (uint64_t i = 0; i < x.sizes[axis]; ++i) {
      source[desc.StartPadding[axis] + i] = static_cast<int64_t>(i);
    }
  }
  return remap_axes(sources, scalar_bits(desc.PaddingValue, x.type));
}

void check_axis(const Tensor& tensor, UINT axis) {
  require(axis < tensor.rank(), kReference, "axis ", axis, " is outside ", tensor.sizes);
}

Kernel join(Builder& op) {
  const auto& desc = op.fields<DML_JOIN_OPERATOR_DESC>();
  require(desc.InputCount > 0, kReference, "there is no input");
  const Tensor first = op.input(desc.InputTensors, kAnyType);
  const UINT axis = desc.Axis;
  check_axis(first, axis);
  Sizes sizes = first.sizes;
  for (UINT i = 1; i < desc.InputCount; ++i) {
    Sizes part = op.input(desc.InputTensors + i, only(first.type)).sizes;
    require(part.size() == sizes.size(), kReference, "the ranks differ");
    sizes[axis] += part[axis];
    part[axis] = sizes[axis];
    require(part == sizes, kReference, "input ", i, " does not fit ", first.sizes);
  }
  op.output(desc.OutputTensor, only(first.type), sizes);
  return [=](const Views& in, const Views& out) {
    uint64_t written = 0;
    for (uint64_t outer = 0; outer < product(sizes, 0, axis); ++outer) {
      for (const View& part : in) {
        const uint64_t length = product(part.sizes, axis);
        for (uint64_t i = 0; i < length; ++i) out[0].set(written++, part[outer * length + i]);
      }
    }
  };
}

std::optional<uint64_t> resolve(Wide index, uint64_t size) {
  if (index < 0) index += size;
  if (index < 0 || index >= size) return std::nullopt;
  return static_cast<uint64_t>(index);
}

// The last `count` sizes, when the others are all 1.
Sizes meaningful(const Sizes& sizes, size_t count) {
  require(count <= sizes.size() && product(sizes, 0, sizes.size() - count) == 1, 88, sizes,
          " cannot be seen as rank ", count);
  return {sizes.end() - static_cast<ptrdiff_t>(count), sizes.end()};
}

Sizes right_aligned(Sizes sizes, size_t rank) {
  if (sizes.size() < rank) sizes.insert(sizes.begin(), rank - sizes.size(), 1);
  return meaningful(sizes, rank);
}

Tensor indices_for(Builder& op, const DML_TENSOR_DESC* desc, const Tensor& x) {
  Tensor indices = op.input(desc, kIndex);
  require(indices.rank() == x.rank(), 88, "indices ", indices.sizes, " and input ", x.sizes,
          " differ in rank");
  return indices;
}

Kernel gather(Builder& op) {
  const auto& desc = op.fields<DML_GATHER_OPERATOR_DESC>();
  const Tensor x = op.input(desc.InputTensor, kAnyType);
  const Sizes picked =
      meaningful(indices_for(op, desc.IndicesTensor, x).sizes, desc.IndexDimensions);
  check_axis(x, desc.Axis);
  Sizes sizes = x.sizes;
  sizes.insert(sizes.erase(sizes.begin() + desc.Axis), picked.begin(), picked.end());
  op.output(desc.OutputTensor, only(x.type), right_aligned(sizes, x.rank()));
  const uint64_t length = x.sizes[desc.Axis];
  const uint64_t inner = product(x.sizes, desc.Axis + 1);
  return [=](const Views& in, const Views& out) {
    for (uint64_t row = 0; row < out[0].count / inner; ++row) {
      const auto index = resolve(in[1].integer(row % in[1].count), length);
      for (uint64_t i = 0; i < inner; ++i) {
        out[0].set(row * inner + i,
                   index ? in[0][(row / in[1].count * length + *index) * inner + i] : kPoison);
      }
    }
  };
}

// The first of two updates to one place wins, where a plain loop would keep the last. A bad index
// spoils the first element.
Kernel scatter_elements(Builder& op) {
  const auto& desc = op.fields<DML_SCATTER_OPERATOR_DESC>();
  const Tensor x = op.input(desc.InputTensor, kAnyType);
  Sizes sizes = indices_for(op, desc.IndicesTensor, x).sizes;
  const Tensor updates = op.input(desc.UpdatesTensor, only(x.type));
  require(updates.sizes == sizes, kReference, "updates and indices differ in sizes");
  check_axis(x, desc.Axis);
  const uint64_t length = sizes[desc.Axis] = x.sizes[desc.Axis];
  require(sizes == x.sizes, kReference, "updates ", updates.sizes, " do not fit ", x.sizes);
  op.output(desc.OutputTensor, only(x.type), x.sizes);
  const uint64_t inner = product(sizes, desc.Axis + 1);
  const uint64_t block = product(updates.sizes, desc.Axis);
  return [=](const Views& in, const Views& out) {
    for (uint64_t i = 0; i < out[0].count; ++i) out[0].set(i, in[0][i]);
    for (uint64_t i = in[1].count; i-- > 0;) {
      const auto index = resolve(in[1].integer(i), length);
      out[0].set(index ? (i / block * length + *index) * inner + i % inner : 0,
                 index ? in[2][i] : kPoison);
    }
  };
}

}  // namespace

Kernel movement_kernel(Builder& op) {
  switch (op.type) {
    case DML_OPERATOR_SLICE1:
      return slice(op);
    case DML_OPERATOR_PADDING1:
      return pad(op);
    case DML_OPERATOR_JOIN:
      return join(op);
    case DML_OPERATOR_GATHER:
      return gather(op);
    case DML_OPERATOR_SCATTER_ELEMENTS:
      return scatter_elements(op);
    default:
      return {};
  }
}

}  // namespace standin
