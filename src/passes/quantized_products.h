// Lets products of quantized matrices use the float32 kernels, which every backend tunes.
#pragma once

#include "graph/graph.h"

namespace dmlx {

// An int32 product of widened 8-bit values, less their zero points  ->  a sum of float32 products
// over pieces of the inner axis. Each piece is short enough for all its partial sums to be exact,
// so results keep their values, provided that the backend does accumulate in float32.
Graph multiply_quantized_as_floats(const Graph& graph);

}  // namespace dmlx
