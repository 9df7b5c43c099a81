// Holds a driver to IEEE arithmetic where that matters. By default it may reorder sums, assume that
// there is no NaN or infinity, and flush denormals.
//
// Exactness has a price. MoltenVK makes each exact operation a call that is never optimised, and
// AMD's cards before RDNA 2 split a multiply-add that is exact or keeps denormals. So it is kept to
// the functions named `op_*` and to what they call: the user's operators, and the mathematics that
// relies on each rounding. A kernel's own sums may be fused and reordered.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "backends/vulkan/driver/adapter.h"

namespace dmlx::vulkan {

// The module, with those operations marked exact, and the modes that the adapter has.
std::vector<uint32_t> with_float_rules(std::string_view spirv, const Adapter& adapter);

}  // namespace dmlx::vulkan
