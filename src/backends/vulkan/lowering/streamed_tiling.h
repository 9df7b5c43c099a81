// The tilings of shaders/product_streamed.slang, and what they cost.
#pragma once

#include <vector>

#include "backends/vulkan/lowering/tiling.h"

namespace dmlx::vulkan {

// Never empty.
std::vector<Tiling> streamed_tilings(const ProductSize& size, const Capabilities& device);
double streamed_cycles(const Tiling& tiling, const ProductSize& size, const Capabilities& device);

}  // namespace dmlx::vulkan
