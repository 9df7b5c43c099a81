// Lays a view of a constant out as the rows of a matrix.
#pragma once

#include "plan/plan.h"

namespace dmlx::vulkan {

// The axes before `split` number the rows. Zeros fill each row up to `pitch` elements.
ConstantPtr pitched_rows(ConstantPtr constant, const View& view, size_t split, int64_t pitch);

}  // namespace dmlx::vulkan
