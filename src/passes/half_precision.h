// What Precision::Float16 does to a float32 graph. The whole policy is in this file and its folder.
//
// The user promises one thing: the operands and results of products, convolutions and attention lie
// within float16's range. Nothing else may overflow because of this pass.
//
//   HalfPolicy::Weights    The graph stays as it is. The backend may round weights as it packs
//   them. HalfPolicy::Operators  Products run in float16, and so do the bias and activation after
//   them. HalfPolicy::Storage    Products run in float16, and the values between them are stored in
//   it.
//                          Formulas, norms and sums still compute in float32.
#pragma once

#include "graph/graph.h"

namespace dmlx {

// The last two of those. Both leave casts of constants for `fold_constants`.
Graph narrow_operators(const Graph& graph);
Graph narrow_storage(const Graph& graph);

// norm(float32(x))  ->  norm(x) with a float32 result, and the same for sums and means. It is for
// kernels that widen whatever they read, in any precision. A Resample, which takes no formula, also
// absorbs the cast that narrows its result.
Graph read_past_widening(const Graph& graph);

}  // namespace dmlx
