// Compiles and initializes a network. Most become one DirectML graph; a large one is cut into
// partitions, so that none needs a buffer of 4 GiB (rule 71) or outlasts the watchdog (rule 69),
// and compiling can be interrupted.
#pragma once

#include <map>

#include "backends/backend.h"
#include "backends/directml/compiler.h"
#include "backends/directml/gpu.h"

namespace dmlx::directml {

struct Partition {
  Subgraph subgraph;
  std::set<SourceId> owned = {};  // the weights that live in `persistent`
  std::vector<std::shared_ptr<std::monostate>> claims = {};     // in Gpu::owned_weights
  std::map<SourceId, std::shared_ptr<Allocation>> shared = {};  // the other weights
  Ref<IDMLCompiledOperator> compiled = {};
  Allocation persistent = {};
  int64_t temporary_bytes = 0;
  double cost = 0;
};

std::vector<Partition> build_partitions(Gpu& gpu, const Graph& graph, const Network& network,
                                        DML_EXECUTION_FLAGS flags);

}  // namespace dmlx::directml
