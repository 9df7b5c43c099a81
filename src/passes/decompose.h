// Spells out the compound primitives for the backends that lack them.
#pragma once

#include <functional>

#include "graph/graph.h"

namespace dmlx {

// Softmax, LayerNorm, RmsNorm, Attention, Gelu and Sigmoid have a decomposition, which works in
// float32 when the type is narrower. Nodes that `keep` accepts stay whole.
Graph decompose(const Graph& graph, const std::function<bool(const Node&)>& keep);

}  // namespace dmlx
