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

// `function` changes a group's values in place, and that group of `y` takes the first of them.
template <class Function>
void map_groups(const View& x, const Groups& groups, const View& y, const Groups& results,
                const Function& function) {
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

template <class Term>
double mean(const Values& values, Type type, Term term) {
  double sum = 0;
  for (Bits value : values) sum += term(real_from(value, type));
  return sum / static_cast<double>(values.size());
}

Bits reduced(Values& values, Type type, DML_REDUCE_FUNCTION function) {
  switch (function) {
    case DML_REDUCE_FUNCTION_MIN:
      return extreme(values, type, smaller);
    case DML_REDUCE_FUNCTION_MAX:
      return extreme(values, type, larger);
    case DML_REDUCE_FUNCTION_AVERAGE:
      return real_to(mean(values, type, [](double v) { return v; }), type);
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
  require(desc.AxisDirection == DML_AXIS_DIRECTION_INCREASING && !desc.HasExclusiveSum, kReference,
          "the stand-in has only the increasing, inclusive scan");
  return each_group(x, {desc.Axis}, y,
                    [=, type = x.type](Values& values) { accumulate(values, type, multiply); });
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
                       mean(values, type, [=](double v) { return std::exp(v - top); });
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

Kernel normalize(Builder& op) {
  const auto& desc = op.fields<DML_MEAN_VARIANCE_NORMALIZATION1_OPERATOR_DESC>();
  require(desc.NormalizeVariance && !desc.ScaleTensor && !desc.BiasTensor && !desc.FusedActivation,
          kReference, "the stand-in has only the plain normalization of mean and variance");
  const Tensor x = op.input(desc.InputTensor, kFloat);
  require(x.rank() > 1, 96, "a 1-D input has been reported to give NaN");
  op.optional_input(desc.ScaleTensor, only(x.type));
  op.optional_input(desc.BiasTensor, only(x.type));
  const Tensor y = op.output(desc.OutputTensor, only(x.type), x.sizes);
  const Sizes axes = read_array(desc.Axes, desc.AxisCount);
  return each_group(x, axes, y, [type = x.type, epsilon = desc.Epsilon](Values& values) {
    const double centre = mean(values, type, [](double v) { return v; });
    const double variance =
        mean(values, type, [=](double v) { return (v - centre) * (v - centre); });
    const double spread = std::sqrt(variance + epsilon);
    for (Bits& value : values) value = real_to((real_from(value, type) - centre) / spread, type);
  });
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
    case DML_OPERATOR_MEAN_VARIANCE_NORMALIZATION1:
      return normalize(op);
    default:
      return {};
  }
}

}  // namespace standin
