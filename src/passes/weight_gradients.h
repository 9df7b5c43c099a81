// Spells out Conv2dWeights for the backends that lack it.
#pragma once

#include <functional>

#include "graph/graph.h"

namespace dmlx {

// As one matrix product for each group, over a copy of the input for each tap. It runs before the
// other passes, so that they see the product. Nodes that `keep` accepts stay whole.
Graph multiply_patches(const Graph& graph, const std::function<bool(const Node&)>& keep);

}  // namespace dmlx
