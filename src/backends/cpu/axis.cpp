// Reductions, and operators along one axis.
#include "backends/cpu/scalar/scalar.h"
#include "backends/cpu/task.h"

namespace dmlx::cpu {
namespace {

class AlongAxis final : public Task {
 public:
  AlongAxis(Builder& builder, const Step& step)
      : loop_(scalar::axis_loop(*step.op, step.operands[0].dtype, step.attributes.descending)),
        x_(builder.place(step.operands[0])),
        output_(builder.place(step.output)),
        shape_(step.operands[0].shape),
        output_length_(step.output.shape[1]),
        x_bytes_(item_size(step.operands[0].dtype)),
        output_bytes_(item_size(step.output.dtype)),
        scratch_(builder.scratch(step.op == Op::ArgSort ? 16 * shape_[1] : 0)) {}

  void run(const Frame& frame) const override {
    const int64_t length = shape_[1];
    const int64_t inner = shape_[2];
    const int64_t width = std::min(inner, kAxisColumns);
    const int64_t across = ceil_div(inner, width);
    const auto work = [&](int64_t begin, int64_t end, std::byte* scratch) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t outer = item / across;
        const int64_t column = item % across * width;
        loop_(frame.at(output_) + (outer * output_length_ * inner + column) * output_bytes_,
              frame.at(x_) + (outer * length * inner + column) * x_bytes_, length,
              std::min(width, inner - column), inner, scratch + scratch_);
      }
    };
    frame.parallel_ranges(shape_[0] * across, length * width, work);
  }

 private:
  AxisLoop loop_;
  Place x_;
  Place output_;
  Shape shape_;
  int64_t output_length_;
  int64_t x_bytes_;
  int64_t output_bytes_;
  int64_t scratch_;
};

}  // namespace

TaskPtr make_reduction(Builder& builder, const Step& step) {
  return std::make_unique<AlongAxis>(builder, step);
}

TaskPtr make_along_axis(Builder& builder, const Step& step) {
  return std::make_unique<AlongAxis>(builder, step);
}

}  // namespace dmlx::cpu
