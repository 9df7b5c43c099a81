// How large a constant's elements are, for the rewrites that hold only within a range.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace dmlx {

struct Magnitudes {
  double smallest;
  double largest;  // of the finite ones
  bool all_finite;
};

// Those of the float32 or float64 constant that `id` is a view of, if it is one.
std::optional<Magnitudes> magnitudes_of(const Graph& graph, NodeId id);

}  // namespace dmlx
