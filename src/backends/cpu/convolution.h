// The float32 window operators.
#pragma once

#include "backends/cpu/panels.h"
#include "backends/cpu/window.h"

namespace dmlx::cpu {

// A line is one row of one image. Lines are counted through the whole batch.
class LineTask : public Task {
 public:
  // Computes these lines of the output, on the calling thread.
  virtual void run_lines(const Frame& frame, int64_t begin, int64_t end,
                         std::byte* scratch) const = 0;
};

using LineTaskPtr = std::unique_ptr<LineTask>;

// Any convolution, as a matrix product whose rows are the output's pixels.
LineTaskPtr make_implicit_gemm(Builder& builder, const Step& step);
// Pooling, or a convolution with as many filters as channels, whose groups fit inside a vector.
LineTaskPtr make_channelwise(Builder& builder, const Step& step);
bool is_channelwise(const Builder& builder, const Step& step);
inline constexpr int64_t kFewestWinogradChannels = 16;
// The side of the tiles with which Winograd's algorithm should be the fastest, or 0 for the direct
// sum. Bit i of `packed_sides` says that side i has its weights already. It has no value for
// weights that change, which each run transforms. The result goes in the step's tag.
int winograd_side(const Engine& engine, const Window& window, std::optional<uint32_t> packed_sides);
TaskPtr make_winograd(Builder& builder, const Step& step);
// Conv2dWeights, for the windows that Winograd's algorithm serves.
bool has_weight_gradient(const Node& node);
TaskPtr make_weight_gradient(Builder& builder, const Step& step);

// The weights [O, C, KH, KW] as a matrix for each group, with a row for each tap and channel.
Matrices filter_matrices(const Window& window, const Strides& strides);

}  // namespace dmlx::cpu
