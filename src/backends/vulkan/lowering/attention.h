// Which attention the kernels that keep its scores out of memory are too slow for.
#pragma once

#include "backends/vulkan/capabilities.h"
#include "graph/graph.h"

namespace dmlx::vulkan {

// Makes two products on matrix units, and a softmax, of attention whose heads are too large for
// their registers, if its scores take a small part of the device's `memory`.
Graph multiply_out_large_heads(const Graph& graph, const Capabilities& device, int64_t memory);

}  // namespace dmlx::vulkan
