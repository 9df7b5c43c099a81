// Turns a graph of primitives into a network of DirectML operators.
#pragma once

#include <string>

#include "backends/directml/lowering/network.h"

namespace dmlx::directml {

// Whether this level has an operator for a primitive that could also be decomposed.
bool has_operator(const Node& node, const Capabilities& capabilities);

// Lowers the node alone to find out, so the answer cannot drift from what `lower` does.
std::optional<std::string> why_not_lowered(const Graph& graph, NodeId id,
                                           const Capabilities& capabilities);

// Fills an empty network, leaving no dead operator.
void lower(const Graph& graph, Network& network);

}  // namespace dmlx::directml
