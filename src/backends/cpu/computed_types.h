// Narrows down the element types that the kernels meet.
#pragma once

#include "graph/graph.h"

namespace dmlx::cpu {

constexpr DType computed_as(DType dtype) { return is_narrow_float(dtype) ? DType::Float32 : dtype; }

// Afterwards, outside element-wise operators, nothing computes on float16 or bfloat16 (but for
// Scatter's `combine`), and every bool is 0 or 1.
Graph with_computed_types(const Graph& graph);

}  // namespace dmlx::cpu
