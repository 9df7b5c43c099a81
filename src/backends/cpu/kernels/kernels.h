// The vector kernels of one instruction set.
//
// Each file in this folder is compiled once per instruction set, into the namespace DMLX_ISA. None
// may call an inline function or template from outside that namespace, the standard library's
// included: the linker keeps one copy of those, and it might keep the AVX-512 one.
#pragma once

#include "backends/cpu/loop.h"
#include "graph/ops.h"

namespace dmlx::cpu {

// Which operand of a binary loop is one element instead of an array.
enum class Uniform : uint8_t { Neither, First, Second };

using Copy = void (*)(void* to, Strides2 to_strides, const void* from, Strides2 from_strides,
                      int64_t rows, int64_t columns, int64_t item_bytes);

struct Kernels {
  const char* name;
  int64_t lanes;  // floats in a vector

  Copy copy;
  // These two give null where only a plain loop exists.
  Loop (*float_loop)(Op op, Uniform uniform);
  Loop (*cast_loop)(DType from, DType to);
};

namespace baseline {
const Kernels& kernels();
}
namespace avx2 {
const Kernels& kernels();
}
namespace avx512 {
const Kernels& kernels();
}

}  // namespace dmlx::cpu
