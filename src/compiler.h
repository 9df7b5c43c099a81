// Runs the passes in order, to make of a user's graph the one that a backend compiles.
#pragma once

#include <string>
#include <vector>

#include "backends/backend.h"

namespace dmlx {

// The graph with these outputs, and with every input, needed or not.
Graph with_outputs(const Graph& graph, const std::vector<NodeId>& outputs);

// Needs Assumptions, and a graph that `specialize` has been through.
Graph prepare(Graph graph, const Backend& backend, const CompileOptions& options);

// One line for each node of a prepared graph that the backend cannot run.
std::vector<std::string> unsupported_nodes(const Graph& graph, const Backend& backend);

// Prepares any graph, with 2 for each named size and an input for each of the host's nodes.
Graph preview(const Graph& graph, const Backend& backend);

// The unsupported nodes in the previews of a graph and of its branches and loops.
std::vector<std::string> survey(const Graph& graph, const Backend& backend);

// Computes the one output of a graph that has no inputs, on the CPU and the calling thread.
ConstBytes compute(const Graph& graph);

}  // namespace dmlx
