// Attention with few queries over a long cache, as when a language model decodes.
#pragma once

#include "backends/vulkan/lowering/builder.h"

namespace dmlx::vulkan {

// Whether the attention has a fixed few queries, and heads that the kernel can take.
bool is_decoding(const SymbolicStep& step);
void lower_decoding(Builder& builder, const SymbolicStep& step);

}  // namespace dmlx::vulkan
