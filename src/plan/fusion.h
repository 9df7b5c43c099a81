// Decides which nodes share a kernel.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "plan/plan.h"

namespace dmlx {

// Element-wise nodes of one shape, of which only the last, the root, is read from outside.
struct FusedGroup {
  std::vector<NodeId> members;     // ascending
  std::vector<NodeId> leaves;      // what the members read, the producer aside
  std::optional<NodeId> producer;  // the product, convolution or norm that they are an epilogue of
};

struct Fusion {
  std::map<NodeId, FusedGroup> groups;  // by root
  std::vector<bool> absorbed;           // computed inside the step of a later root
};

Fusion fuse(const Graph& graph, const PlanOptions& options);

}  // namespace dmlx
