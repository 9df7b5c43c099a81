// Finds the values that can be computed straight into their part of a concatenation.
#pragma once

#include <map>

#include "plan/fusion.h"
#include "plan/layout.h"

namespace dmlx {

// Where a value lies in the storage of a later Concat, its host.
struct Home {
  NodeId host;
  Sizes strides;
  Size offset = 0;

  bool operator==(const Home&) const = default;
};

// A host is at home in itself. So is a Concat in a longer one that has the same parts side by side,
// as in a dense block: it then takes no step at all.
std::map<NodeId, Home> find_homes(const Graph& graph, const Fusion& fusion,
                                  const std::vector<LayoutWish>& wishes,
                                  const PlanOptions& options);

}  // namespace dmlx
