// Quantised weights as they lie on the device, for the products of every number of rows.
//
// Four columns make a quad, and eight rows a run. A cell of 16 bytes has a word for each column of
// a quad, which holds a run of nibbles or half a run of bytes, lowest first. Each quad's cells lie
// together. After all of them comes the grid: for each quad and group of rows, four scales, and
// then four zero points unless one whole number serves everywhere.
#pragma once

#include "backends/vulkan/lowering/builder.h"

namespace dmlx::vulkan {

struct Levels {
  struct Format {
    int64_t bits;
    int64_t rise;                        // makes signed levels unsigned
    DType grid_type;                     // the narrowest that is exact
    std::optional<int64_t> common_zero;  // with the rise
  };

  Format format;
  int64_t quads;
  int64_t runs;
  int64_t groups;
  int64_t group_runs;
  SymbolicView packed = {};

  int64_t level_bytes() const { return quads * runs * format.bits * 4; }
  int64_t grid_lines() const { return format.common_zero ? 1 : 2; }
  // Readies a kernel for shaders/levels.slang.
  void declare(Shader& shader, const Capabilities& capabilities) const;
};

// The weights of a QuantizedMatMul. They are packed only if the device lacks them.
Levels pack_levels(Builder& builder, const SymbolicStep& step);

}  // namespace dmlx::vulkan
