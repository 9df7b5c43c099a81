// The one loop behind graph rewrites: copy the nodes in order, offering each to a rule.
#pragma once

#include <functional>
#include <optional>

#include "graph/graph.h"

namespace dmlx {

struct Rewrite {
  const Graph& source;
  const std::vector<int32_t>& uses;    // of `source`
  const std::vector<NodeId>& renamed;  // where each earlier node of `source` went in `target`
  Graph& target;
  NodeId id;  // the node on offer, in `source`

  const Node& node() const { return source[id]; }
  NodeId operand(size_t slot) const { return renamed[node().operands[slot]]; }
  std::vector<NodeId> operands() const;
};

// Returns a node of `target` with the offered node's type and shape, or nothing to copy it.
// Inputs are never offered. New nodes take the offered node's label.
using Rule = std::function<std::optional<NodeId>(const Rewrite&)>;

// Nodes that no longer reach an output are dropped; every input stays.
Graph rewrite(const Graph& graph, const Rule& rule);
Graph remove_dead_nodes(const Graph& graph);

// Carries a value for each axis of `from` over to `to`, whose axes of size 1 take `fill`. Gives
// nothing unless the shapes differ in such axes alone.
std::optional<Sizes> across_unit_axes(const Sizes& values, const Sizes& from, const Sizes& to,
                                      int64_t fill);

}  // namespace dmlx
