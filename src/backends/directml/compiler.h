// Hands a run of a network's operators to DirectML as one graph (rules 25 to 34).
#pragma once

#include <set>
#include <vector>

#include "backends/directml/context.h"
#include "backends/directml/lowering/network.h"

namespace dmlx::directml {

// The operators from `begin` up to `end`, and the sources that cross that border.
struct Subgraph {
  Subgraph(const Network& network, size_t first, size_t past_last);

  size_t begin;
  size_t end;
  std::vector<SourceId> inputs;
  // Those that nothing reads are among them, as every result needs an edge (rule 25).
  std::vector<SourceId> outputs;
};

// `owned` holds the inputs to flag OWNED_BY_DML. `graph` names the nodes in messages.
Ref<IDMLCompiledOperator> compile_subgraph(Context& context, const Graph& graph,
                                           const Network& network, const Subgraph& subgraph,
                                           const std::set<SourceId>& owned,
                                           DML_EXECUTION_FLAGS flags);

}  // namespace dmlx::directml
