// Runs in 8 bits what a graph spells out as floats between a dequantisation and a quantisation.
#pragma once

#include <functional>

#include "graph/graph.h"

namespace dmlx {

// With dq(x) = (float32(x) - zero) * scale for 8-bit x, and q its inverse:
//
//   dq(x) by dq(constant w)  ->  float32(integer product of x and w) * (the scales' product),
//                                if `is_native` accepts that product or convolution
//   (that + bias) / scale    ->  the same with the factor and the bias divided
//   max_pool(dq(x))          ->  dq(max_pool(x))
//   q(dq(x))                 ->  x, if the two agree; also with views or a gather between them
//   q(concat(dq(x), ...))    ->  concat(q(dq(x)), ...)
//
// The first two change the rounding, as the sums become exact. The others keep the values.
Graph keep_quantized(const Graph& graph, const std::function<bool(const Node&)>& is_native);

}  // namespace dmlx
