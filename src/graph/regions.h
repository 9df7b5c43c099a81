// Cuts a part out of a graph, as a graph of its own: a branch, a loop's body or a stage.
#pragma once

#include <functional>

#include "graph/graph.h"

namespace dmlx {

// For each node, whether a part that reads it computes it again instead of taking it as an input.
// Weights thereby stay constants, and broadcasts take no memory.
std::vector<bool> find_recomputed(const Graph& graph);

struct Region {
  Graph graph;
  std::vector<NodeId> inputs;  // the outer nodes that its inputs stand for
  Sizes outer_sizes;           // those that it uses, and that outer nodes define
};

// What `results` and `checks` need of the nodes that are `inside`. The `parameters` come first
// among its inputs, needed or not.
Region cut_region(const Graph& graph, const std::function<bool(NodeId)>& inside,
                  const std::vector<bool>& recomputed, const std::vector<NodeId>& results,
                  const std::vector<NodeId>& parameters = {}, std::vector<Check> checks = {});

// Bodies are built in the graph that will hold them, where they may read any earlier node. These
// two take the body's checks out of that graph, and leave its nodes there unused.

// Everything that was added since the graph had so many nodes and checks.
Region cut_branch(Graph& graph, NodeId first_node, size_t first_check,
                  const std::vector<NodeId>& results);
// Everything that depends on the parameters. The rest is computed once, before the loop.
Region cut_loop_body(Graph& graph, const std::vector<NodeId>& parameters,
                     const std::vector<NodeId>& results);

}  // namespace dmlx
