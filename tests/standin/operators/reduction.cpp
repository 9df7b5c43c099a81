// Operators that work on whole groups of elements along some axes.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "operators/operator.h"

namespace standin {
namespace {

constexpr Types kSummable = kFloat | kInt32 | kInt64;

// Element k of group g is number `starts()[g] + members()[k]` of the tensor.
struct Groups {
  Groups(const Sizes& tensor, const Sizes& axes) : sizes(tensor), outer(tensor) {
    inner.assign(sizes.size(), 1);
    require(!axes.empty(), 87, "no axis is given");
    for (uint64_t axis : axes) {
      require(axis < sizes.size() && std::ranges::count(axes, axis) == 1, 87, "axes ", axes,
              " do not suit ", sizes);
      std::swap(inner[axis], outer[axis]);
    }
  }

  Sizes starts() const { return numbers(outer); }
  Sizes members() const { return numbers(inner); }

  Sizes numbers(const Sizes& box) const {
    const Sizes strides = packed_strides(sizes);
    Sizes result;
    Sizes at(sizes.size());
    do {
      result.push_back(std::inner_product(at.begin(), at.end(), strides.begin(), uint64_t{0}));
    } while (advance(at, box));
    return result;
  }

  Sizes sizes;
  Sizes outer;  // with 1 on the axes
  Sizes inner;  // with 1 off the axes
};

using Values = std::vector<Bits>;

// `function` maps a group's values to those of its part of output `which`, laid out as `results`.
template <class Function>
void map_groups(const View& x, const Groups& groups, const View& y, const Groups& results,
                Function function) {
  const Sizes starts = groups.starts();
  const Sizes members = groups.members();
  const Sizes result_starts = results.starts();
  const Sizes result_members = results.members();
  Values values;
  for (size_t group = 0; group < starts.size(); ++group) {
    values.clear();
    for (uint64_t member : members) values.push_back(x[starts[group] + member]);
    function(values);
    for (size_t k = 0; k < result_members.size(); ++k) {
      y.set(result_starts[group] + result_members[k], values[k]);
    }
  }
}

// `function` changes a group's values in place; the output takes the first of them.
Kernel each_group(const Tensor& x, const Sizes& axes, const Tensor& y,
                  const std::function<void(Values&)>& function) {
  return [groups = Groups(x.sizes, axes), results = Groups(y.sizes, axes), function](
             const Views& in, const Views& out) {
    map_groups(in[0], groups, out[0], results, function);
  };
}

// Replaces each value by the sum or product up to it. Integers wrap.
void accumulate(Values& values, Type type, bool multiply) {
  double real = multiply ? 1 : -0.0;
  Bits integer = multiply ? 1 : 0;
  for (Bits& value : values) {
    if (is_real(type)) {
      real = multiply ? real * real_from(value, type) : real + real_from(value, type);
      value = real_to(real, type);
    } else {
      value = integer = multiply ? integer * value : integer + value;
    }
  }
}

double mean(const Values& values, Type type, double (*term)(double, double), double parameter) {
  double sum = 0;
  for (Bits value : values) sum += term(real_from(value, type), parameter);
  return sum / static_cast<double>(values.size());
}

double mean(const Values& values, Type type) {
  return mean(values, type, [](double x, double) { return x; }, 0);
}

double mean_square_about(const Values& values, Type type, double centre) {
  return mean(values, type, [](double x, double c) { return (x - c) * (x - c); }, centre);
}

Bits extreme(const Values& values, Type type, Bits (*pick)(Bits, Bits, Type)) {
  Bits best = values[0];
  for (Bits value : values) best = pick(best, value, type);
  return best;
}

Bits reduced(Values& values, Type type, DML_REDUCE_FUNCTION function) {
  switch (function) {
    case DML_REDUCE_FUNCTION_MIN:
      return extreme(values, type, smaller);
    case DML_REDUCE_FUNCTION_MAX:
      return extreme(values, type, larger);
    case DML_REDUCE_FUNCTION_AVERAGE:
      return real_to(mean(values, type), type);
    default:
      accumulate(values, type, function == DML_REDUCE_FUNCTION_MULTIPLY);
      return values.back();
  }
}

Types reducible(DML_REDUCE_FUNCTION function) {
  switch (function) {
    case DML_REDUCE_FUNCTION_MIN:
    case DML_REDUCE_FUNCTION_MAX:
      return kNumber;
    case DML_REDUCE_FUNCTION_SUM:
    case DML_REDUCE_FUNCTION_MULTIPLY:
      return kSummable;
    case DML_REDUCE_FUNCTION_AVERAGE:
      return kFloat;
    default:
      fail(kReference, "the stand-in lacks reduce function ", function);
  }
}

Kernel reduce(Builder& op) {
  const auto& desc = op.fields<DML_REDUCE_OPERATOR_DESC>();
  const Tensor x = op.input(desc.InputTensor, reducible(desc.Function));
  const Sizes axes = read_array(desc.Axes, desc.AxisCount);
  const Tensor y = op.output(desc.OutputTensor, only(x.type), Groups(x.sizes, axes).outer);
  return each_group(x, axes, y, [type = x.type, function = desc.Function](Values& values) {
    values[0] = reduced(values, type, function);
  });
}

// ARGMIN's description has the same fields.
Kernel find_extreme(Builder& op, Bits (*pick)(Bits, Bits, Type)) {
  const auto& desc = op.fields<DML_ARGMAX_OPERATOR_DESC>();
  const Tensor x = op.input(desc.InputTensor, kNumber);
  const Sizes axes = read_array(desc.Axes, desc.AxisCount);
  const Tensor y = op.output(desc.OutputTensor, kIndex, Groups(x.sizes, axes).outer);
  const bool first_tie = desc.AxisDirection == DML_AXIS_DIRECTION_INCREASING;
  return each_group(x, axes, y, [=, type = x.type](Values& values) {
    const Bits best = extreme(values, type, pick);
    Bits found = kPoison;
    for (size_t k = 0; k < values.size(); ++k) {
      const Bits value = values[k];
      const bool ties =
          !is_nan(value, type) && !less(value, best, type) && !less(best, value, type);
      if (ties && (!first_tie || found == kPoison)) found = k;
    }
    values[0] = found;
  });
}

// CUMULATIVE_PRODUCT's description has the same fields.
Kernel scan(Builder& op, bool multiply) {
  const auto& desc = op.fields<DML_CUMULATIVE_SUMMATION_OPERATOR_DESC>();
  const Tensor x = op.input(desc.InputTensor, kSummable);
  const Tensor y = op.output(desc.OutputTensor, only(x.type), x.sizes);
  const bool backward = desc.AxisDirection == DML_AXIS_DIRECTION_DECREASING;
  const bool exclusive = desc.HasExclusiveSum != FALSE;
  return each_group(x, {desc.Axis}, y, [=, type = x.type](Values& values) {
    if (backward) std::ranges::reverse(values);
    if (exclusive) {
      values.pop_back();
      values.insert(values.begin(), cast(multiply ? 1 : 0, DML_TENSOR_DATA_TYPE_UINT8, type));
    }
    accumulate(values, type, multiply);
    if (backward) std::ranges::reverse(values);
  });
}

// Where a NaN sorts is not documented. Here it is the lowest value; in NumPy it is the highest.
Sizes sorted_order(const Values& values, Type type, bool increasing) {
  const auto below = [&](Bits a, Bits b) {
    return less(a, b, type) || (is_nan(a, type) && !is_nan(b, type));
  };
  Sizes order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](uint64_t a, uint64_t b) {
    return increasing ? below(values[a], values[b]) : below(values[b], values[a]);
  });
  return order;
}

Kernel top_k(Builder& op) {
  const auto& desc = op.fields<DML_TOP_K1_OPERATOR_DESC>();
  const Tensor x = op.input(desc.InputTensor, kNumber);
  const Groups groups(x.sizes, {desc.Axis});
  require(desc.K >= 1 && desc.K <= x.sizes[desc.Axis], kReference, "K is ", desc.K);
  Sizes sizes = x.sizes;
  sizes[desc.Axis] = desc.K;
  op.output(desc.OutputValueTensor, only(x.type), sizes);
  op.output(desc.OutputIndexTensor, kIndex & kUnsigned, sizes);
  const Groups results(sizes, {desc.Axis});
  const bool increasing = desc.AxisDirection == DML_AXIS_DIRECTION_INCREASING;
  return [=](const Views& in, const Views& out) {
    map_groups(in[0], groups, out[0], results, [&](Values& values) {
      Values sorted = sorted_order(values, x.type, increasing);
      for (Bits& index : sorted) index = values[index];
      values = sorted;
    });
    map_groups(in[0], groups, out[1], results,
               [&](Values& values) { values = sorted_order(values, x.type, increasing); });
  };
}

Kernel softmax_over(Builder& op, const Tensor& x, const Sizes& axes,
                    const DML_TENSOR_DESC* output) {
  const Tensor y = op.output(output, only(x.type), x.sizes);
  return each_group(x, axes, y, [type = x.type](Values& values) {
    const double top = real_from(extreme(values, type, larger), type);
    const double sum = static_cast<double>(values.size()) *
                       mean(values, type, [](double v, double t) { return std::exp(v - t); }, top);
    for (Bits& value : values) value = real_to(std::exp(real_from(value, type) - top) / sum, type);
  });
}

Kernel softmax(Builder& op) {
  const auto& desc = op.fields<DML_ACTIVATION_SOFTMAX_OPERATOR_DESC>();
  const Tensor x = op.input(desc.InputTensor, kFloat);
  require(x.rank() <= 2 || product(x.sizes, 0, x.rank() - 2) == 1, 90, x.sizes,
          " has over two axes after its leading 1s");
  return softmax_over(op, x, {x.rank() - 1}, desc.OutputTensor);
}

Kernel softmax1(Builder& op) {
  op.needs(DML_FEATURE_LEVEL_5_1);
  const auto& desc = op.fields<DML_ACTIVATION_SOFTMAX1_OPERATOR_DESC>();
  const Tensor x = op.input(desc.InputTensor, kFloat);
  return softmax_over(op, x, read_array(desc.Axes, desc.AxisCount), desc.OutputTensor);
}

// A scale or bias, whose axes of size 1 repeat.
void add_repeated_input(Builder& op, const DML_TENSOR_DESC* desc, const Tensor& x) {
  if (!op.optional_input(desc, only(x.type))) return;
  Tensor& tensor = *op.result.inputs.back();
  require(tensor.rank() == x.rank(), kReference, "scale or bias differs in rank from the input");
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    if (tensor.sizes[axis] == x.sizes[axis]) continue;
    require(tensor.sizes[axis] == 1, kReference, tensor.sizes, " does not broadcast to ", x.sizes);
    tensor.sizes[axis] = x.sizes[axis];
    tensor.strides[axis] = 0;
  }
}

template <class Desc>
Kernel normalize(Builder& op, const Desc& desc, bool use_mean, bool use_variance) {
  const Tensor x = op.input(desc.InputTensor, kFloat);
  require(x.rank() > 1, 96, "a 1-D input has been reported to give NaN");
  require(op.level >= DML_FEATURE_LEVEL_5_2 || !desc.ScaleTensor == !desc.BiasTensor, 90,
          "scale and bias must come together at this feature level");
  add_repeated_input(op, desc.ScaleTensor, x);
  add_repeated_input(op, desc.BiasTensor, x);
  op.output(desc.OutputTensor, only(x.type), x.sizes);
  const Groups groups(x.sizes, read_array(desc.Axes, desc.AxisCount));
  const Activation after = fused_activation(op, desc.FusedActivation);
  return [=, epsilon = desc.Epsilon](const Views& in, const Views& out) {
    const Sizes members = groups.members();
    for (uint64_t start : groups.starts()) {
      Values values;
      for (uint64_t member : members) values.push_back(in[0][start + member]);
      const double centre = use_mean ? mean(values, x.type) : 0;
      const double spread =
          use_variance ? std::sqrt(mean_square_about(values, x.type, centre) + epsilon) : 1;
      for (uint64_t member : members) {
        const uint64_t i = start + member;
        const double scaled = (in[0].real(i) - centre) / spread * (in[1] ? in[1].real(i) : 1);
        out[0].set_real(i, after(scaled + (in[2] ? in[2].real(i) : 0)));
      }
    }
  };
}

}  // namespace

Kernel reduction_kernel(Builder& op) {
  switch (op.type) {
    case DML_OPERATOR_REDUCE:
      return reduce(op);
    case DML_OPERATOR_ARGMIN:
      return find_extreme(op, smaller);
    case DML_OPERATOR_ARGMAX:
      return find_extreme(op, larger);
    case DML_OPERATOR_CUMULATIVE_SUMMATION:
      return scan(op, false);
    case DML_OPERATOR_CUMULATIVE_PRODUCT:
      return scan(op, true);
    case DML_OPERATOR_TOP_K1:
      return top_k(op);
    case DML_OPERATOR_ACTIVATION_SOFTMAX:
      return softmax(op);
    case DML_OPERATOR_ACTIVATION_SOFTMAX1:
      return softmax1(op);
    case DML_OPERATOR_MEAN_VARIANCE_NORMALIZATION1: {
      const auto& desc = op.fields<DML_MEAN_VARIANCE_NORMALIZATION1_OPERATOR_DESC>();
      return normalize(op, desc, true, desc.NormalizeVariance != FALSE);
    }
    case DML_OPERATOR_MEAN_VARIANCE_NORMALIZATION2: {
      op.needs(DML_FEATURE_LEVEL_6_3);
      const auto& desc = op.fields<DML_MEAN_VARIANCE_NORMALIZATION2_OPERATOR_DESC>();
      return normalize(op, desc, desc.UseMean != FALSE, desc.UseVariance != FALSE);
    }
    default:
      return {};
  }
}

}  // namespace standin
