// Matrix products, which convolutions become too.
#pragma once

#include "backends/vulkan/lowering/builder.h"
#include "backends/vulkan/lowering/levels.h"

namespace dmlx::vulkan {

inline constexpr int64_t kWidestRun = 8;  // elements in one access: 16 bytes of float16

// Where a convolution's windows lie.
struct Windows {
  Size in_height = 1;
  Size in_width = 1;
  Size out_height = 1;
  Size out_width = 1;
  Size height = 1;
  Size width = 1;
  Shape steps = {1, 1};
  Shape dilations = {1, 1};
  Sizes pad = {0, 0};

  void declare(Shader& shader) const;
};

struct Product {
  SymbolicView a;          // [batch..., M, K]; with windows, K counts one pixel's channels only
  SymbolicView b;          // [batch..., N, K]
  bool is_padded = false;  // b's rows go on with zeros, to a multiple of kWidestRun
  std::optional<Windows> windows = {};
  bool is_grouped = false;  // the output lies as [M, batch, N]
  // Quantised weights. b then has strides of 0, which no kernel takes for aligned.
  std::optional<Levels> levels = {};
};

// The step gives the formula and the output.
void lower_product(Builder& builder, const SymbolicStep& step, const Product& product);
// Readies a kernel for shaders/fragments.slang.
void use_fragments(const Builder& builder, Kernel& kernel, int64_t shared_bytes);

}  // namespace dmlx::vulkan
