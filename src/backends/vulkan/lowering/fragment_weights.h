// Lays float16 weights out as the left fragments of shaders/product_streamed.slang, so that a warp
// fetches each in one contiguous access.
#pragma once

#include "plan/plan.h"

namespace dmlx::vulkan {

// The columns of a block, and the channels of a step.
inline constexpr int64_t kStreamedRun = 32;

// Weights packed as [batches, columns, height, width, channels], from `offset` on. The channels are
// a multiple of eight.
struct WeightLines {
  int64_t offset;
  int64_t batches;
  int64_t columns;
  int64_t height;
  int64_t width;
  int64_t channels;

  int64_t blocks() const { return ceil_div(columns, kStreamedRun); }
  int64_t steps() const { return ceil_div(channels, kStreamedRun) * height * width; }
  // Of one matrix, once it is padded with zeros to whole blocks and steps.
  int64_t padded_elements() const { return blocks() * steps() * kStreamedRun * kStreamedRun; }
};

ConstantPtr in_fragments(ConstantPtr constant, const WeightLines& lines);

}  // namespace dmlx::vulkan
