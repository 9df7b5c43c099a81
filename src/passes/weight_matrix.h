// Finds the matrix that a product's operand shows.
#pragma once

#include "graph/graph.h"

namespace dmlx {

// All of a node's elements, as one matrix [depth, columns] of fixed sizes above 1.
struct WeightMatrix {
  NodeId source;  // beneath the views; it may have any shape
  int64_t depth;
  int64_t columns;
  bool by_columns;  // its elements lie as [columns, depth]

  Sizes stored_shape() const { return by_columns ? Sizes{columns, depth} : Sizes{depth, columns}; }
};

// Of the last two axes of `id`, if the others only repeat them.
std::optional<WeightMatrix> weight_matrix(const Graph& graph, NodeId id);

}  // namespace dmlx
