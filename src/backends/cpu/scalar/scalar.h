// Plain loops for every operator and element type. The vector kernels take over the cases where
// speed matters. Float16 and bfloat16 never come here, and a bool is 0 or 1 unless noted.
#pragma once

#include "backends/cpu/loop.h"
#include "graph/ops.h"

namespace dmlx::cpu::scalar {

// `operand` is the type of the last operand.
Loop elementwise_loop(Op op, DType operand);
// From bool to bool, turns every true into 1.
Loop cast_loop(DType from, DType to);
Loop bitcast_loop(DType to);
// Float64 to float32 such that rounding on to 16 bits gives what rounding once would.
void narrow_to_odd(void* out, const void* a, const void* b, const void* c, int64_t count);

// For a reduction, or an operator along an axis.
AxisLoop axis_loop(Op op, DType operand);

ProductLoop product_loop(DType dtype);

}  // namespace dmlx::cpu::scalar
