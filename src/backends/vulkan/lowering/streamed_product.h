// What is particular to shaders/product_streamed.slang, among the products' kernels.
#pragma once

#include <optional>

#include "backends/vulkan/lowering/fragment_weights.h"
#include "backends/vulkan/lowering/product.h"
#include "backends/vulkan/lowering/tiling.h"

namespace dmlx::vulkan {

// A product as that kernel sees it.
struct StreamedProduct {
  Product product;
  std::optional<WeightLines> lines = {};  // b, if it is to be laid out in fragments

  // None if the kernel cannot read the operands, or would be slower than another.
  static std::optional<StreamedProduct> of(const Builder& builder, const Product& product);

  Size depth() const;  // K, once each tap's channels are padded to whole steps
  void describe(ProductSize& size) const;
  // Gives the step b as the kernel reads it, and returns the product that has that b.
  Product place_weights(Builder& builder, SymbolicStep& step) const;
  void declare(const Builder& builder, const SymbolicStep& step, const Tiling& tiling,
               Kernel& kernel) const;
};

// Readies a kernel for shaders/fragment_layout.slang.
void use_fragment_layout(const Builder& builder, Kernel& kernel, int64_t shared_bytes);

}  // namespace dmlx::vulkan
