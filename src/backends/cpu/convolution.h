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
// Pooling, or a convolution with one filter for each channel.
LineTaskPtr make_channelwise(Builder& builder, const Step& step);
bool is_channelwise(const Step& step);
// Whether Winograd's algorithm applies and should be the faster, given constant weights.
bool suits_winograd(const Kernels& kernels, const Window& window);
TaskPtr make_winograd(Builder& builder, const Step& step);

// Fills a panel from the weights [O, C, KH, KW] of one group: a row for each tap and channel.
void pack_filters(const Kernels& kernels, const Window& window, const Strides& strides,
                  const Panels::Request& request);

}  // namespace dmlx::cpu
