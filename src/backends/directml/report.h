// Tells what a compiled program consists of.
#pragma once

#include "backends/directml/partitions.h"

namespace dmlx::directml {

// One step for each partition, not yet timed.
std::vector<StepProfile> describe_steps(const Graph& graph, const Network& network,
                                        const std::vector<Partition>& partitions);

// A line for each operator, such as `%5 = GEMM+ACTIVATION_TANH(%0, %1) float32(1, 1, 8, 10)`.
std::string list_operators(const Context& context, const Network& network,
                           const std::vector<Partition>& partitions);

}  // namespace dmlx::directml
