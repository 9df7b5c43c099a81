// Matrix products, which convolutions become too.
#pragma once

#include "backends/vulkan/lowering/builder.h"
#include "backends/vulkan/lowering/levels.h"
#include "backends/vulkan/lowering/tiling.h"

namespace dmlx::vulkan {

inline constexpr int64_t kWidestRun = 8;  // elements in one access: 16 bytes of float16

// Where a convolution's windows lie.
struct Windows {
  Size images = 1;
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
  // Whether constant b may take the streamed kernel's own order, which no other kernel reads.
  bool may_reorder = false;
  // Quantised weights. b then has strides of 0, which no kernel takes for aligned.
  std::optional<Levels> levels = {};

  Size batches() const;
  Size rows() const;
  Size columns() const;
  Windows pixels() const;       // without windows, each row is an image of one pixel
  bool b_lies_along_n() const;  // its rows are contiguous, not its columns
  // The elements that one access can fetch: 8, 4, or 0 for one at a time.
  int64_t a_run() const;
  int64_t b_run() const;
  Size row_tiles(const Tiling& tiling) const;
};

// The step gives the formula and the output.
void lower_product(Builder& builder, const SymbolicStep& step, const Product& product);
// Readies a kernel for shaders/fragments.slang.
void use_fragments(const Builder& builder, Kernel& kernel, int64_t shared_bytes);

}  // namespace dmlx::vulkan
