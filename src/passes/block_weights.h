// Turns the weights of float products and tables into levels and scales, which stay packed.
#pragma once

#include "passes/passes.h"

namespace dmlx {

// a @ ((levels - zeros) * scales)  ->  a QuantizedMatMul, for constant 8-bit levels whose scales
// are for the whole, for each column or for blocks of a column. Likewise, a table's rows are
// gathered before they are widened. Values stay, but for the order of sums.
Graph keep_weights_packed(const Graph& graph);

// Rounds large float weights to 4 or 8 `bits`, and lets every product with packed weights round its
// activations. A table, and a product that shares it, get 8 bits.
Graph quantize_weights(const Graph& graph, int bits, const Evaluator& evaluate);

}  // namespace dmlx
