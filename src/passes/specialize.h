// The first pass over a graph whose sizes vary. It needs Assumptions.
#pragma once

#include "graph/graph.h"

namespace dmlx {

enum class Pinning : uint8_t {
  Small,  // a named size that is 0 or 1 now, since those allow other layouts and kernels
  All,
};

// Puts numbers in the place of named sizes, under guards, and checks every node again. Broadcasts
// of two varying sizes are decided, and SizeValue and Iota become constants or views of one.
Graph specialize(const Graph& graph, Pinning pinning);

// 0 to `count` - 1.
NodeId add_positions(Graph& graph, const Size& count, DType dtype);

}  // namespace dmlx
