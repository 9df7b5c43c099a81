// Matrix products, which convolutions become too.
#pragma once

#include "backends/vulkan/lowering/builder.h"

namespace dmlx::vulkan {

inline constexpr int64_t kWidestRun = 8;  // elements in one access: 16 bytes of float16

// Where a convolution's windows lie. The default is a plain matrix.
struct Windows {
  int64_t in_height = 1;
  int64_t in_width = 1;
  int64_t out_height = 1;
  int64_t out_width = 1;
  int64_t height = 1;
  int64_t width = 1;
  Shape steps = {1, 1};
  Shape dilations = {1, 1};
  Shape pad = {0, 0};

  void declare(Shader& shader) const;
  bool operator==(const Windows&) const = default;
};

struct Product {
  View a;  // [batch..., M, K]; with windows, K counts one pixel's channels only
  View b;  // [batch..., N, K]
  Windows windows = {};
  bool is_grouped = false;  // the output lies as [M, batch, N]
};

// The step gives the formula and the output.
void lower_product(Builder& builder, Step step, const Product& product);
// Readies a kernel for shaders/fragments.slang.
void use_fragments(const Builder& builder, Kernel& kernel, int64_t shared_bytes);

}  // namespace dmlx::vulkan
