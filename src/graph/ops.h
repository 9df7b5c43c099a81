// The primitive operators. Everything else that users call is composed of these.
//
// Primitives neither broadcast nor promote. Their values are NumPy's, NaN, infinity and integer
// wrap-around included. Float16 and bfloat16 are computed and accumulated in float32.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "tensor_desc.h"

namespace dmlx {

enum class Op : uint8_t {
  Input,
  Constant,
  Parameter,  // a value that a loop carries, of `dtype` and `shape`, while its body is built
  SizeValue,  // `sizes[0]`, as a 0-d int64
  Iota,       // 0, 1, 2... as a vector of `dtype` and `shape`

  // Element-wise: the operands and the result have one shape.
  Negative,
  Abs,
  Sign,
  Floor,
  Ceil,
  Trunc,
  Rint,
  Sqrt,
  Exp,
  Expm1,
  Log,
  Log1p,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Tanh,
  Asinh,
  Acosh,
  Atanh,
  Erf,
  Sigmoid,
  Gelu,  // the erf form
  IsNan,
  Not,      // logical on bool and bitwise on integers, as are And, Or and Xor
  Cast,     // to `dtype`. Float to integer truncates; out of range, the value is unspecified
  Bitcast,  // to a `dtype` of the same size
  Add,
  Subtract,
  Multiply,
  Divide,
  FloorDivide,  // an integer divided by 0 is 0, here and in the two remainders
  Remainder,    // has the divisor's sign
  Fmod,         // has the dividend's sign
  Power,        // an integer to a negative power is 0 unless the base is 1 or -1
  Maximum,
  Minimum,
  Atan2,
  And,
  Or,
  Xor,
  ShiftLeft,  // a negative count, or one past the width, shifts every bit out
  ShiftRight,
  Equal,
  NotEqual,
  Less,
  LessEqual,
  Where,  // (bool condition, if true, if false)

  // Views.
  Reshape,    // to `shape`
  Transpose,  // result axis i is operand axis `axes[i]`
  Broadcast,  // to a `shape` of the same rank
  Slice,      // `shape[i]` elements from `starts[i]`, `steps[i]` apart; a step may be negative

  // Data movement. A negative index counts from the end; one still out of range is clamped.
  Concat,   // along `axes[0]`
  Pad,      // (x, 0-d constant) with `pad_before` and `pad_after` elements on each axis
  Gather,   // (x, 1-D int32 or int64 indices): numpy.take along `axes[0]`
  Scatter,  // (x, 1-D indices, updates): x with the slices at those indices along `axes[0]`
            // replaced by the updates, or merged with them by `combine`. Without `combine`, any
            // one of the updates for a repeated index wins.
  // (x, indices [T, K], float32 weights [T, K]): slice k along `axes[0]` is the sum over t of
  // weights[t, k] times slice indices[t, k] of x.
  Resample,

  // Reductions over the ascending `axes`, which stay with size 1. The type stays too.
  ReduceSum,
  ReduceProd,
  ReduceMin,
  ReduceMax,
  ReduceMean,
  ArgMin,  // int64, over `axes[0]`; the first tie or the first NaN wins
  ArgMax,

  // Along `axes[0]`, keeping the shape.
  CumSum,
  CumProd,
  ArgSort,  // int64; stable in both directions (`descending`), with NaN as the largest value
  Sort,     // the elements in that order
  Softmax,

  LayerNorm,  // (x - mean) / sqrt(variance + `epsilon`) over the last axis
  RmsNorm,    // x / sqrt(mean(x * x) + `epsilon`) over the last axis
  GroupNorm,  // LayerNorm of x [N, C, ...] over each of `groups` runs of channels, and later axes

  MatMul,  // [batch..., M, K] by [batch..., K, N], with equal batch sizes
  // (a [M, K], 8-bit levels [K, N], float32 scales [G, N], float32 zeros [G, N]): the product with
  // (levels - zeros) * scales, whose rows share a scale and a zero in groups of `window[0]`. With
  // `rounds`, a backend may first round each group of a row of `a` to 8 bits.
  QuantizedMatMul,
  // (8-bit a [batch..., M, K], 8-bit b [K, N] or [batch..., K, N], a's zero point [], b's [N]): the
  // int32 product of the operands less their zero points, each of which has its operand's type. No
  // sum saturates. Requantisation is whatever element-wise operators follow.
  IntegerMatMul,

  // Windows over x [N, C, H, W]. `steps`, `dilations`, `pad_before` and `pad_after` hold (H, W);
  // the output size rounds down.
  Conv2d,         // (x, w [O, C / `groups`, KH, KW]): cross-correlation with zero padding
  IntegerConv2d,  // the same over IntegerMatMul's operands, with the zero points [] and [O]. The
                  // weights' shape is fixed, and has at most kMostIntegerTaps taps.
  MaxPool2d,      // over `window`; padding is -infinity, or the lowest integer
  AveragePool2d,  // over `window`; padding is zero and counts in the divisor
  // (x, g of the shape that Conv2d gives): the gradient of sum(g * Conv2d(x, w)) by its weights
  // [O, C / `groups`, `window`...]. In a plan, g lies as x does.
  Conv2dWeights,

  // softmax(`scale` * q k^T + mask) v, for q [B, H, L, E], k [B, G, S, E], v [B, G, S, V] and an
  // optional additive mask [B, H, L, S]. Head h reads group h / (H / G). With `causal`, query i
  // sees keys 0 to i. A query whose scores are all -infinity gives zeros. attention.h has the
  // variants: `mask_selects`, `nan_if_blind` and `zero_if_nan`.
  Attention,

  // The host carries these out, between the stages that a device runs. Only a Result may read them.
  ReadSizes,  // (int64 vector): its elements become the named sizes `defines`
  If,         // (0-d bool, the inputs of the first body, those of the second): runs one of the two
  // (carried values, what else the body reads): runs the body, whose outputs are carried on, as
  // often as `trips` says, if it has an entry. If `tested`, it stops when the first value is false.
  Loop,
  // (float32 boxes [B, N, 4] as opposite corners, float32 scores [B, C, N], and 0-d: the int64 most
  // boxes for a class, the float32 overlap limit and score threshold). Greedy non-maximum
  // suppression; the one result has a row (batch, class, box) for each box that is kept.
  Suppress,
  Result,  // (one of those): its result at `position`, of `dtype` and `shape`
};

// Decides an operator's shape rule, and how the passes treat it.
enum class Family : uint8_t {
  Source,
  Elementwise,
  View,
  Movement,
  Reduction,
  AlongAxis,
  Norm,
  MatMul,
  Window,
  Attention,
  Host,
};

// Bit sets of the element types that an operator accepts.
enum TypeSet : uint8_t {
  kBools = 1,
  kIntegers = 2,
  kFloats = 4,
  kBits = kBools | kIntegers,
  kNumbers = kIntegers | kFloats,
  kAllTypes = kBools | kNumbers,
};

enum class ResultType : uint8_t { Operand, Bool, Index, Attribute };

// What the passes and backends ask of an operator, besides its family.
enum Trait : uint8_t {
  kNoTraits = 0,
  kCostly = 1,       // element-wise, and several times the work of an addition
  kAssociative = 2,  // a reduction whose parts may be reduced again
  kIndexed = 4,      // moves elements to or from places that data decides
  kComputes = 8,     // does arithmetic across elements, in a kernel of its own
  kProduces = 16,    // its kernel may apply element-wise operators before it stores
  kWidens = 32,      // with `dtype`, it reads a narrow float and gives that type
  kInternal = 64,    // only a pass makes it, and only for a backend that has it
};

inline constexpr int kVariadic = -1;
// Kernels take the groups of a QuantizedMatMul in multiples of this many rows.
inline constexpr int64_t kQuantizedGranule = 16;
// Float32 holds every sum of this many products of bytes, less their zero points.
inline constexpr int64_t kMostIntegerTaps = 256;

struct OpInfo {
  Op op;
  std::string_view name;
  Family family;
  int arity;
  TypeSet accepts;
  int traits = kNoTraits;
  ResultType result = ResultType::Operand;
};

std::span<const OpInfo> op_table();
const OpInfo& info(Op op);
Op op_named(std::string_view name);
inline Family family(Op op) { return info(op).family; }
inline bool has_trait(Op op, int any_of) { return (info(op).traits & any_of) != 0; }
inline bool is_convolution(Op op) { return op == Op::Conv2d || op == Op::IntegerConv2d; }
inline bool is_integer_product(Op op) { return op == Op::IntegerMatMul || op == Op::IntegerConv2d; }
inline std::string to_text(Op op) { return std::string(info(op).name); }
// For the end of a dispatch, which a new primitive must never slip through.
[[noreturn]] void fail_unknown(Op op, std::string_view where);

// Each operator reads the fields that its comment names, and leaves the others at their defaults.
// `S` is Size in a graph, and int64_t once a call's sizes are known.
template <class S>
struct AttributesOf {
  Axes axes = {};
  std::vector<S> shape = {};
  std::vector<S> starts = {};
  Shape steps = {};
  Shape window = {};
  Shape dilations = {};
  std::vector<S> pad_before = {};
  std::vector<S> pad_after = {};
  int64_t groups = 1;
  double epsilon = 0;
  double scale = 1;
  bool causal = false;
  bool mask_selects = false;
  bool nan_if_blind = false;
  bool zero_if_nan = false;
  bool descending = false;
  bool rounds = false;
  std::optional<DType> dtype = {};
  std::optional<Op> combine = {};  // Add, Multiply, Minimum or Maximum
  std::vector<S> sizes = {};       // on If and Loop: the outer named sizes that the bodies use
  std::vector<S> defines = {};     // named sizes; on a Parameter or Result, some of its axes
  std::vector<S> trips = {};
  bool tested = false;
  int64_t position = 0;

  bool operator==(const AttributesOf&) const = default;
};

using Attributes = AttributesOf<Size>;
using FixedAttributes = AttributesOf<int64_t>;

// Calls `visit` with the name of each field, and a pointer to that member.
template <class Visit>
void for_each_attribute(const Visit& visit) {
  visit("axes", &Attributes::axes);
  visit("shape", &Attributes::shape);
  visit("starts", &Attributes::starts);
  visit("steps", &Attributes::steps);
  visit("window", &Attributes::window);
  visit("dilations", &Attributes::dilations);
  visit("pad_before", &Attributes::pad_before);
  visit("pad_after", &Attributes::pad_after);
  visit("groups", &Attributes::groups);
  visit("epsilon", &Attributes::epsilon);
  visit("scale", &Attributes::scale);
  visit("causal", &Attributes::causal);
  visit("mask_selects", &Attributes::mask_selects);
  visit("nan_if_blind", &Attributes::nan_if_blind);
  visit("zero_if_nan", &Attributes::zero_if_nan);
  visit("descending", &Attributes::descending);
  visit("rounds", &Attributes::rounds);
  visit("dtype", &Attributes::dtype);
  visit("combine", &Attributes::combine);
  visit("sizes", &Attributes::sizes);
  visit("defines", &Attributes::defines);
  visit("trips", &Attributes::trips);
  visit("tested", &Attributes::tested);
  visit("position", &Attributes::position);
}

// Calls `visit` with each Size that the attributes use, which leaves out those that they define.
template <class AnyAttributes, class Visit>
void for_each_size(AnyAttributes& attributes, const Visit& visit) {
  for (auto* sizes : {&attributes.shape, &attributes.starts, &attributes.pad_before,
                      &attributes.pad_after, &attributes.sizes, &attributes.trips}) {
    for (auto& size : *sizes) visit(size);
  }
}

// Those of an operator that a device runs, in one call.
FixedAttributes evaluate(const Attributes& attributes, SizeValues& values);
FixedAttributes fixed(const Attributes& attributes);

}  // namespace dmlx
