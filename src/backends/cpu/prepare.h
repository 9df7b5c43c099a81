// Narrows down the cases that the kernels meet.
#pragma once

#include "graph/graph.h"

namespace dmlx::cpu {

constexpr bool is_half(DType dtype) { return dtype == DType::Float16 || dtype == DType::BFloat16; }
constexpr DType computed_as(DType dtype) { return is_half(dtype) ? DType::Float32 : dtype; }

// Afterwards, outside element-wise operators, nothing computes on float16 or bfloat16 (but for
// Scatter's `combine`), and every bool is 0 or 1.
Graph prepare(const Graph& graph);

}  // namespace dmlx::cpu
