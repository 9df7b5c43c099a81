// What the kernels of attention share, and which attention they are too slow for.
#pragma once

#include "backends/vulkan/lowering/builder.h"
#include "graph/graph.h"

namespace dmlx::vulkan {

// Sets NAME_0, NAME_1... to the strides of the first `axes`, with 0 for an axis of size 1.
void declare_strides(Shader& shader, std::string_view name, const SymbolicView& view, size_t axes);

// Makes two products on matrix units, and a softmax, of attention whose heads are too large for
// their registers, if its scores take a small part of the device's memory.
Graph multiply_out_large_heads(const Graph& graph, const Capabilities& device);

}  // namespace dmlx::vulkan
