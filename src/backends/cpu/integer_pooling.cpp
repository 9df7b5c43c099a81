// Max pooling of bytes.
#include "backends/cpu/kernels/integer.h"
#include "backends/cpu/task.h"
#include "backends/cpu/window.h"

namespace dmlx::cpu {
namespace {

class BytePooling final : public Task {
 public:
  BytePooling(Builder& builder, const Step& step)
      : kernel_(builder.engine().integer.max_pool[step.output.dtype == DType::Int8 ? 1 : 0]),
        window_(step),
        x_(builder.place(step.operands[0])),
        output_(builder.place(step.output)) {}

  void run(const Frame& frame) const override {
    const WindowAxis& x = window_.x;
    const WindowAxis& y = window_.y;
    const int64_t channels = window_.channels;
    const auto pool = [&](int64_t begin, int64_t end, std::byte* /*scratch*/) {
      for (int64_t line = begin; line < end; ++line) {
        const int64_t row = line % y.output;
        const int64_t first = y.first_tap(row);
        const int64_t rows = y.end_tap(row) - first;
        const int64_t top = rows > 0 ? line / y.output * y.input + y.source(row, first) : 0;
        const uint8_t* input = frame.at<uint8_t>(x_) + top * x.input * channels;
        kernel_({.x = {input, y.dilation * x.input * channels, rows, x.input * channels},
                 .channels = channels,
                 .taps = x.taps,
                 .step = x.step,
                 .dilation = x.dilation,
                 .pad = x.pad,
                 .out = frame.at<uint8_t>(output_) + line * x.output * channels,
                 .out_width = x.output});
      }
    };
    frame.parallel_ranges(window_.batch * y.output, x.output * channels * (window_.taps() / 16 + 1),
                          pool);
  }

 private:
  void (*kernel_)(const PooledLine&);
  Window window_;
  Place x_;
  Place output_;
};

}  // namespace

TaskPtr make_byte_pooling(Builder& builder, const Step& step) {
  return std::make_unique<BytePooling>(builder, step);
}

}  // namespace dmlx::cpu
