// Operators that work along axes. Those that compare floats are told of NaN apart (rule 86).
#include <limits>

#include "backends/directml/lowering/operators.h"

namespace dmlx::directml {
namespace {

// Most see their operand `around` its axis, as [outer, n, inner].
constexpr std::array<UINT, 1> kMiddleAxis = {1};
// Layer norm and SOFTMAX see it as [1, 1, rows, n].
constexpr std::array<UINT, 1> kLastAxis = {3};

Value as_rows(const Value& x) {
  return reshape(x, {1, 1, element_count(x.shape) / x.shape.back(), x.shape.back()});
}

Value reduce_by(DML_REDUCE_FUNCTION function, Value x, const Axes& axes) {
  Shape shape = x.shape;
  if (shape.size() > kMaxOperatorRank) {
    for (const int64_t axis : axes) {
      x = reshape(reduce_by(function, around(x, axis), {1}), with_size(x.shape, axis, 1));
    }
    return x;
  }
  for (const int64_t axis : axes) shape[axis] = 1;
  const auto describe = [function, along = to_uints(axes)](const Tensors& t) {
    return DML_REDUCE_OPERATOR_DESC{function, t.in[0], t.out[0], static_cast<UINT>(along.size()),
                                    along.data()};
  };
  Operator op = {{DMLX_OPERATOR(REDUCE), describe}, {x}};
  op.flops = element_count(x.shape);
  return x.network->add(std::move(op), {{x.dtype, shape}});
}

Value extreme(DML_REDUCE_FUNCTION function, const Value& x, const Axes& axes) {
  Value result = reduce_by(function, x, axes);
  if (!is_float(x.dtype)) return result;
  return select(reduce_by(DML_REDUCE_FUNCTION_MAX, is_nan(x), axes),
                std::numeric_limits<double>::quiet_NaN(), result);
}

template <class Desc>
Description describe_first_tie(const Tensors& t) {
  return Desc{t.in[0], t.out[0], 1, kMiddleAxis.data(), DML_AXIS_DIRECTION_INCREASING};
}

Value position_of(Op op, const Value& rows) {
  const Operation operation =
      op == Op::ArgMin
          ? Operation{DMLX_OPERATOR(ARGMIN), describe_first_tie<DML_ARGMIN_OPERATOR_DESC>}
          : Operation{DMLX_OPERATOR(ARGMAX), describe_first_tie<DML_ARGMAX_OPERATOR_DESC>};
  return rows.network->add(operation, {rows}, DType::Int64, with_size(rows.shape, 1, 1));
}

template <class Desc>
Description describe_scan(const Tensors& t) {
  return Desc{t.in[0], t.out[0], kMiddleAxis[0], DML_AXIS_DIRECTION_INCREASING,
              /*exclusive=*/FALSE};
}

// Integers in the order of the floats, with the two zeros equal and every NaN last.
Value sort_keys(const Value& x) {
  if (!is_float(x.dtype)) return x;
  const Value wide = widen(x);
  const Value word = as_signed(wide);
  return select(is_nan(wide), INT32_MAX, negated_where(word < 0, word & INT32_MAX));
}

}  // namespace

Value reduce(Op op, const Value& x, const Axes& axes) {
  if (axes.empty()) return x;
  const auto accumulate = [&](DML_REDUCE_FUNCTION function) {
    return convert(reduce_by(function, widen(x), axes), x.dtype);
  };
  switch (op) {
    case Op::ReduceSum:
      return accumulate(DML_REDUCE_FUNCTION_SUM);
    case Op::ReduceProd:
      return accumulate(DML_REDUCE_FUNCTION_MULTIPLY);
    case Op::ReduceMean:
      return accumulate(DML_REDUCE_FUNCTION_AVERAGE);
    case Op::ReduceMin:
      return convert(extreme(DML_REDUCE_FUNCTION_MIN, native(x), axes), x.dtype);
    case Op::ReduceMax:
      return convert(extreme(DML_REDUCE_FUNCTION_MAX, native(x), axes), x.dtype);
    default:
      fail_unknown(op, "the DirectML backend");
  }
}

Value arg_reduce(Op op, const Value& x, int64_t axis) {
  const Value rows = around(native(x), axis);
  Value position = position_of(op, rows);
  if (is_float(x.dtype)) {
    const Value nans = is_nan(rows);
    position = select(reduce(Op::ReduceMax, nans, {1}), position_of(Op::ArgMax, nans), position);
  }
  return reshape(position, with_size(x.shape, axis, 1));
}

Value scan(Op op, const Value& x, int64_t axis) {
  const Operation operation = op == Op::CumSum
                                  ? Operation{DMLX_OPERATOR(CUMULATIVE_SUMMATION),
                                              describe_scan<DML_CUMULATIVE_SUMMATION_OPERATOR_DESC>}
                                  : Operation{DMLX_OPERATOR(CUMULATIVE_PRODUCT),
                                              describe_scan<DML_CUMULATIVE_PRODUCT_OPERATOR_DESC>};
  // The pages list only unsigned integers for certain, and those wrap to the same bits.
  const Value rows = around(widen(x), axis);
  const Value result = map(operation, {is_float(x.dtype) ? rows : as_unsigned(rows)});
  return reshape(convert(result, x.dtype), x.shape);
}

// TOP_K1 leaves ties in the order of their indices, in both directions.
Value arg_sort(const Value& x, int64_t axis, bool descending) {
  const Value keys = around(sort_keys(x), axis);
  const auto direction = descending ? DML_AXIS_DIRECTION_DECREASING : DML_AXIS_DIRECTION_INCREASING;
  const auto describe = [count = static_cast<UINT>(x.shape[axis]), direction](const Tensors& t) {
    return DML_TOP_K1_OPERATOR_DESC{t.in[0], t.out[0], t.out[1], kMiddleAxis[0], count, direction};
  };
  const Value order = x.network->add({{DMLX_OPERATOR(TOP_K1), describe}, {keys}},
                                     {{keys.dtype, keys.shape}, {DType::UInt32, keys.shape}});
  return reshape(order, x.shape);
}

Value softmax(const Value& x, int64_t axis) {
  const Value rows = around(native(x), axis);
  if (x.capabilities().level >= DML_FEATURE_LEVEL_5_1) {
    const auto describe = [](const Tensors& t) {
      return DML_ACTIVATION_SOFTMAX1_OPERATOR_DESC{t.in[0], t.out[0], 1, kMiddleAxis.data()};
    };
    return reshape(convert(map({DMLX_OPERATOR(ACTIVATION_SOFTMAX1), describe}, {rows}), x.dtype),
                   x.shape);
  }
  const Value turned = transpose(rows, {0, 2, 1});  // rule 90
  const Value result = map(DMLX_ELEMENTWISE(ACTIVATION_SOFTMAX), {as_rows(turned)});
  return reshape(transpose(reshape(convert(result, x.dtype), turned.shape), {0, 2, 1}), x.shape);
}

// In float32, as the squares of float16 values overflow.
Value layer_norm(const Value& x, double epsilon) {
  const auto describe = [epsilon](const Tensors& t) {
    DML_MEAN_VARIANCE_NORMALIZATION1_OPERATOR_DESC desc = {};
    desc.InputTensor = t.in[0];
    desc.OutputTensor = t.out[0];
    desc.AxisCount = 1;
    desc.Axes = kLastAxis.data();
    desc.NormalizeVariance = TRUE;
    desc.Epsilon = static_cast<float>(epsilon);
    return desc;
  };
  const Value rows =
      map({DMLX_OPERATOR(MEAN_VARIANCE_NORMALIZATION1), describe}, {as_rows(widen(x))});
  return reshape(convert_roughly(rows, x.dtype), x.shape);
}

}  // namespace dmlx::directml
