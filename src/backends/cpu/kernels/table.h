// Each kernel family enters its functions in the table.
#pragma once

#include "backends/cpu/kernels/kernels.h"

namespace dmlx::cpu::DMLX_ISA {

void add_copy(Kernels& table);
void add_elementwise(Kernels& table);
void add_amx(Kernels& table);
void add_attention(Kernels& table);
void add_axis(Kernels& table);
void add_integer(Kernels& table);
void add_matmul(Kernels& table);
void add_quantized(Kernels& table);
void add_sort(Kernels& table);
void add_wide(Kernels& table);
void add_window(Kernels& table);
void add_winograd(Kernels& table);

}  // namespace dmlx::cpu::DMLX_ISA
