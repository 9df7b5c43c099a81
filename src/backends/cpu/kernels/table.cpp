#include "backends/cpu/kernels/table.h"

#include "backends/cpu/kernels/simd.h"

namespace dmlx::cpu::DMLX_ISA {

const Kernels& kernels() {
  static const Kernels table = [] {
    Kernels all = {};
    all.name = kName;
    all.lanes = kLanes;
    add_copy(all);
    add_elementwise(all);
    add_amx(all);
    add_attention(all);
    add_axis(all);
    add_integer(all);
    add_matmul(all);
    add_quantized(all);
    add_sort(all);
    add_wide(all);
    add_window(all);
    add_winograd(all);
    return all;
  }();
  return table;
}

}  // namespace dmlx::cpu::DMLX_ISA
