// The primitives of graph/ops.h, with the meaning that they have there, in DirectML's operators.
// Each throws ErrorKind::Unsupported for what it cannot make right. Bools are always 0 or 1.
#pragma once

#include "backends/directml/lowering/arithmetic.h"

namespace dmlx::directml {

// conversions.cpp
Value convert(const Value& x, DType dtype);
// For a float32 result that is inexact anyway and cannot overflow. It may lose one unit more.
Value convert_roughly(const Value& x, DType dtype);
// In a type of at least 32 bits, which has all the arithmetic. Refuses float64.
Value widen(const Value& x);
// Widens bfloat16 alone, for the operators that take the other types. Refuses float64.
Value native(const Value& x);

// elementwise.cpp: all but Cast and Bitcast
Value elementwise(Op op, const std::vector<Value>& operands);
// `op` over x and an operand that is `constant` everywhere, if that allows fewer operators.
std::optional<Value> with_constant(Op op, const Value& x, double constant);
// These two can also be fused (rule 92).
std::optional<Operation> activation(Op op);
Operation relu();  // maximum(x, 0), for float16 and float32

// floats.cpp and integers.cpp, for widened operands. `width` is that of their original type.
Value float_formula(Op op, const std::vector<Value>& operands);
Value integer_formula(Op op, const std::vector<Value>& operands, int width);
Value magnitude(const Value& x);  // of an integer, as an unsigned one
Value negated_where(const Value& condition, const Value& x);

// movement.cpp
Value slice(const Value& x, const Shape& starts, const Shape& steps, const Shape& shape);
Value slice_axis(const Value& x, int64_t axis, int64_t start, int64_t size, int64_t step = 1);
Value concat(const std::vector<Value>& parts, int64_t axis);
Value pad(const Value& x, const Value& filler, const Shape& before, const Shape& after);
Value gather(const Value& x, const Value& indices, int64_t axis);
Value scatter(const Value& x, const Value& indices, const Value& updates, int64_t axis,
              std::optional<Op> combine);

// reductions.cpp
Value reduce(Op op, const Value& x, const Axes& axes);
Value arg_reduce(Op op, const Value& x, int64_t axis);
Value scan(Op op, const Value& x, int64_t axis);
Value arg_sort(const Value& x, int64_t axis, bool descending);  // uint32
Value softmax(const Value& x, int64_t axis);
Value layer_norm(const Value& x, double epsilon);

// matmul.cpp and windows.cpp
Value matmul(const Value& a, const Value& b);
Value convolve(const Value& x, const Value& w, const FixedAttributes& attributes,
               const Shape& shape);
Value convolve_integers(const std::vector<Value>& operands, const FixedAttributes& attributes,
                        const Shape& shape);
Value pool(Op op, const Value& x, const FixedAttributes& attributes, const Shape& shape);

// quantized.cpp
Value integer_matmul(const std::vector<Value>& operands, const Shape& shape);
Value quantized_matmul(const std::vector<Value>& operands, int64_t group);
Value zero_points(const Value& zeros, size_t axis);  // at rank 4, and as one if all are the same
// One operator for the chain that ends in this node, if that quantises or dequantises. `values` are
// those of the earlier nodes.
std::optional<Value> linear_conversion(const Graph& graph, const Node& node,
                                       const std::vector<Value>& values);

// fusion.cpp: each redoes the operator that made `x`, if that one can take on the extra work.
std::optional<Value> fuse_addend(const Value& x, const Value& addend);
std::optional<Value> fuse_activation(const Value& x, const Operation& activation);
// Whether `x` comes from a fused RELU, past which no NaN is promised to survive (rule 101).
bool is_rectified(const Value& x);

}  // namespace dmlx::directml
