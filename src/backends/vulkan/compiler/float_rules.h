// Holds a driver to IEEE arithmetic. By default it may reorder sums, assume that there is no NaN
// or infinity, and flush denormals.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "backends/vulkan/driver/adapter.h"

namespace dmlx::vulkan {

// The module, with each operation marked exact, and the strictest modes that the adapter has.
std::vector<uint32_t> with_float_rules(std::string_view spirv, const Adapter& adapter);

}  // namespace dmlx::vulkan
