// Spells out the compound primitives for the backends that lack them.
#pragma once

#include <functional>

#include "graph/graph.h"

namespace dmlx {

// Softmax, LayerNorm, RmsNorm, Attention, Gelu and Sigmoid have a decomposition, which works in
// float32 when the type is narrower. Nodes that `keep` accepts stay whole.
Graph decompose(const Graph& graph, const std::function<bool(const Node&)>& keep);
// Spells out the chosen attention with factors of its own type, however narrow. It is for a backend
// that fuses a cast into the product before it, and so keeps the scores in float32.
Graph attention_as_products(const Graph& graph, const std::function<bool(const Node&)>& chosen);

}  // namespace dmlx
