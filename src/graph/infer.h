// The shape and type rules of the primitives.
#pragma once

#include "graph/graph.h"

namespace dmlx {

// Sets the type and shape of a node whose operands are in `graph`, or throws.
void infer_result(const Graph& graph, Node& node);

}  // namespace dmlx
