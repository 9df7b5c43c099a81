// Runs in 8 bits what a graph spells out as floats between a dequantisation and a quantisation.
#pragma once

#include <functional>

#include "passes/passes.h"

namespace dmlx {

// With dq(x) = (float32(x) - zero) * scale for 8-bit x, and q its inverse:
//
//   dq(x) by dq(constant w)  ->  float32(integer product of x and w) * (the scales' product),
//                                if `is_native` accepts that product or convolution
//   that + bias              ->  the same with an int32 bias, if the bias is a whole number
//                                of steps
//   (that + bias) / scale    ->  the same with the factor and the bias divided
//   max_pool(dq(x))          ->  dq(max_pool(x))
//   q(dq(x))                 ->  x, if the two agree. Views, a gather or padding with 0
//                                between them move the bytes, whether they agree or not.
//   q(concat(dq(x), ...))    ->  concat(q(dq(x)), ...)
//
// The first three change the rounding, as the sums become exact. The others keep the values.
Graph keep_quantized(const Graph& graph, const std::function<bool(const Node&)>& is_native,
                     const Evaluator& evaluate);

}  // namespace dmlx
