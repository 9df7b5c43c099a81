// Products and convolutions of bytes, with exact int32 sums.
#pragma once

#include "backends/vulkan/lowering/builder.h"

namespace dmlx::vulkan {

// For IntegerMatMul and IntegerConv2d.
void lower_integer_product(Builder& builder, SymbolicStep step);

}  // namespace dmlx::vulkan
