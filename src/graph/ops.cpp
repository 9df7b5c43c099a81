#include "graph/ops.h"

namespace dmlx {
namespace {

using enum Family;

constexpr OpInfo kTable[] = {
    {Op::Input, "input", Source, 0, kAllTypes},
    {Op::Constant, "constant", Source, 0, kAllTypes},
    {Op::Parameter, "parameter", Source, 0, kAllTypes},
    {Op::SizeValue, "size_value", Source, 0, kAllTypes},
    {Op::Iota, "iota", Source, 0, kAllTypes},
    {Op::Negative, "negative", Elementwise, 1, kNumbers},
    {Op::Abs, "abs", Elementwise, 1, kNumbers},
    {Op::Sign, "sign", Elementwise, 1, kNumbers},
    {Op::Floor, "floor", Elementwise, 1, kFloats},
    {Op::Ceil, "ceil", Elementwise, 1, kFloats},
    {Op::Trunc, "trunc", Elementwise, 1, kFloats},
    {Op::Rint, "rint", Elementwise, 1, kFloats},
    {Op::Sqrt, "sqrt", Elementwise, 1, kFloats},
    {Op::Exp, "exp", Elementwise, 1, kFloats, kCostly},
    {Op::Expm1, "expm1", Elementwise, 1, kFloats, kCostly},
    {Op::Log, "log", Elementwise, 1, kFloats, kCostly},
    {Op::Log1p, "log1p", Elementwise, 1, kFloats, kCostly},
    {Op::Sin, "sin", Elementwise, 1, kFloats, kCostly},
    {Op::Cos, "cos", Elementwise, 1, kFloats, kCostly},
    {Op::Tan, "tan", Elementwise, 1, kFloats, kCostly},
    {Op::Asin, "asin", Elementwise, 1, kFloats, kCostly},
    {Op::Acos, "acos", Elementwise, 1, kFloats, kCostly},
    {Op::Atan, "atan", Elementwise, 1, kFloats, kCostly},
    {Op::Sinh, "sinh", Elementwise, 1, kFloats, kCostly},
    {Op::Cosh, "cosh", Elementwise, 1, kFloats, kCostly},
    {Op::Tanh, "tanh", Elementwise, 1, kFloats, kCostly},
    {Op::Asinh, "asinh", Elementwise, 1, kFloats, kCostly},
    {Op::Acosh, "acosh", Elementwise, 1, kFloats, kCostly},
    {Op::Atanh, "atanh", Elementwise, 1, kFloats, kCostly},
    {Op::Erf, "erf", Elementwise, 1, kFloats, kCostly},
    {Op::Sigmoid, "sigmoid", Elementwise, 1, kFloats, kCostly},
    {Op::Gelu, "gelu", Elementwise, 1, kFloats, kCostly},
    {Op::IsNan, "is_nan", Elementwise, 1, kFloats, kNoTraits, ResultType::Bool},
    {Op::Not, "not", Elementwise, 1, kBits},
    {Op::Cast, "cast", Elementwise, 1, kAllTypes, kNoTraits, ResultType::Attribute},
    {Op::Bitcast, "bitcast", Elementwise, 1, kAllTypes, kNoTraits, ResultType::Attribute},
    {Op::Add, "add", Elementwise, 2, kNumbers},
    {Op::Subtract, "subtract", Elementwise, 2, kNumbers},
    {Op::Multiply, "multiply", Elementwise, 2, kNumbers},
    {Op::Divide, "divide", Elementwise, 2, kFloats},
    {Op::FloorDivide, "floor_divide", Elementwise, 2, kNumbers},
    {Op::Remainder, "remainder", Elementwise, 2, kNumbers},
    {Op::Fmod, "fmod", Elementwise, 2, kNumbers},
    {Op::Power, "power", Elementwise, 2, kNumbers},
    {Op::Maximum, "maximum", Elementwise, 2, kNumbers},
    {Op::Minimum, "minimum", Elementwise, 2, kNumbers},
    {Op::Atan2, "atan2", Elementwise, 2, kFloats},
    {Op::And, "and", Elementwise, 2, kBits},
    {Op::Or, "or", Elementwise, 2, kBits},
    {Op::Xor, "xor", Elementwise, 2, kBits},
    {Op::ShiftLeft, "shift_left", Elementwise, 2, kIntegers},
    {Op::ShiftRight, "shift_right", Elementwise, 2, kIntegers},
    {Op::Equal, "equal", Elementwise, 2, kAllTypes, kNoTraits, ResultType::Bool},
    {Op::NotEqual, "not_equal", Elementwise, 2, kAllTypes, kNoTraits, ResultType::Bool},
    {Op::Less, "less", Elementwise, 2, kNumbers, kNoTraits, ResultType::Bool},
    {Op::LessEqual, "less_equal", Elementwise, 2, kNumbers, kNoTraits, ResultType::Bool},
    {Op::Where, "where", Elementwise, 3, kAllTypes},
    {Op::Reshape, "reshape", View, 1, kAllTypes},
    {Op::Transpose, "transpose", View, 1, kAllTypes},
    {Op::Broadcast, "broadcast", View, 1, kAllTypes},
    {Op::Slice, "slice", View, 1, kAllTypes},
    {Op::Concat, "concat", Movement, kVariadic, kAllTypes},
    {Op::Pad, "pad", Movement, 2, kAllTypes},
    {Op::Gather, "gather", Movement, 2, kAllTypes, kIndexed},
    {Op::Scatter, "scatter", Movement, 3, kAllTypes, kIndexed},
    {Op::Resample, "resample", Movement, 3, kFloats, kComputes | kWidens | kInternal},
    {Op::ReduceSum, "reduce_sum", Reduction, 1, kNumbers, kComputes | kAssociative | kWidens},
    {Op::ReduceProd, "reduce_prod", Reduction, 1, kNumbers, kComputes | kAssociative},
    {Op::ReduceMin, "reduce_min", Reduction, 1, kNumbers, kComputes | kAssociative},
    {Op::ReduceMax, "reduce_max", Reduction, 1, kNumbers, kComputes | kAssociative},
    {Op::ReduceMean, "reduce_mean", Reduction, 1, kFloats, kComputes | kWidens},
    {Op::ArgMin, "arg_min", Reduction, 1, kNumbers, kComputes, ResultType::Index},
    {Op::ArgMax, "arg_max", Reduction, 1, kNumbers, kComputes, ResultType::Index},
    {Op::CumSum, "cum_sum", AlongAxis, 1, kNumbers, kComputes},
    {Op::CumProd, "cum_prod", AlongAxis, 1, kNumbers, kComputes},
    {Op::ArgSort, "arg_sort", AlongAxis, 1, kNumbers, kComputes, ResultType::Index},
    {Op::Sort, "sort", AlongAxis, 1, kNumbers, kComputes},
    {Op::Softmax, "softmax", AlongAxis, 1, kFloats, kComputes},
    {Op::LayerNorm, "layer_norm", Norm, 1, kFloats, kComputes | kProduces | kWidens},
    {Op::RmsNorm, "rms_norm", Norm, 1, kFloats, kComputes | kProduces | kWidens},
    {Op::GroupNorm, "group_norm", Norm, 1, kFloats, kComputes | kProduces | kWidens | kInternal},
    {Op::MatMul, "mat_mul", MatMul, 2, kNumbers, kComputes | kProduces},
    {Op::QuantizedMatMul, "quantized_mat_mul", MatMul, 4, kFloats, kComputes | kProduces},
    {Op::IntegerMatMul, "integer_mat_mul", MatMul, 4, kIntegers, kComputes | kProduces},
    {Op::Conv2d, "conv2d", Window, 2, kFloats, kComputes | kProduces},
    {Op::IntegerConv2d, "integer_conv2d", Window, 4, kIntegers, kComputes | kProduces},
    {Op::MaxPool2d, "max_pool2d", Window, 1, kNumbers, kComputes | kProduces},
    {Op::AveragePool2d, "average_pool2d", Window, 1, kFloats, kComputes | kProduces},
    {Op::Conv2dWeights, "conv2d_weights", Window, 2, kFloats, kComputes},
    {Op::Attention, "attention", Attention, kVariadic, kFloats, kComputes},
    {Op::ReadSizes, "read_sizes", Host, 1, kAllTypes},
    {Op::If, "if", Host, kVariadic, kAllTypes},
    {Op::Loop, "loop", Host, kVariadic, kAllTypes},
    {Op::Suppress, "suppress", Host, 5, kAllTypes},
    {Op::Result, "result", Host, 1, kAllTypes},
};

constexpr bool has_every_op_in_order() {
  for (size_t i = 0; i < std::size(kTable); ++i) {
    if (kTable[i].op != static_cast<Op>(i)) return false;
  }
  return std::end(kTable)[-1].op == Op::Result;
}
static_assert(has_every_op_in_order());

}  // namespace

std::span<const OpInfo> op_table() { return kTable; }

const OpInfo& info(Op op) { return kTable[static_cast<size_t>(op)]; }

void fail_unknown(Op op, std::string_view where) {
  fail(ErrorKind::Unsupported, "{} does not know the primitive {}", where, op);
}

FixedAttributes evaluate(const Attributes& attributes, SizeValues& values) {
  return {.axes = attributes.axes,
          .shape = values(attributes.shape),
          .starts = values(attributes.starts),
          .steps = attributes.steps,
          .window = attributes.window,
          .dilations = attributes.dilations,
          .pad_before = values(attributes.pad_before),
          .pad_after = values(attributes.pad_after),
          .groups = attributes.groups,
          .epsilon = attributes.epsilon,
          .scale = attributes.scale,
          .causal = attributes.causal,
          .mask_selects = attributes.mask_selects,
          .nan_if_blind = attributes.nan_if_blind,
          .zero_if_nan = attributes.zero_if_nan,
          .descending = attributes.descending,
          .rounds = attributes.rounds,
          .dtype = attributes.dtype,
          .combine = attributes.combine,
          .position = attributes.position};
}

FixedAttributes fixed(const Attributes& attributes) {
  SizeValues none;
  return evaluate(attributes, none);
}

Op op_named(std::string_view name) {
  for (const OpInfo& row : kTable) {
    if (row.name == name) return row.op;
  }
  fail(ErrorKind::Value, "there is no primitive operator named '{}'", name);
}

}  // namespace dmlx
