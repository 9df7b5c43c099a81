// Chooses among a step's variants by running them.
#pragma once

#include "backends/vulkan/device.h"
#include "plan/plan.h"

namespace dmlx::vulkan {

// The fastest of a fixed step's `count` variants. The answer is kept on disk, for this adapter and
// driver.
size_t fastest_variant(Device& device, const SymbolicPlan& plan, const SymbolicStep& step,
                       size_t count);

}  // namespace dmlx::vulkan
