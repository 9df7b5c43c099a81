// Float32 matrix products.
#include "backends/cpu/epilogue.h"
#include "backends/cpu/gemm.h"
#include "backends/cpu/plain.h"
#include "plan/layout.h"

namespace dmlx::cpu {
namespace {

// Rows a multiple of this many floats apart crowd into a few sets of the second-level cache.
constexpr int64_t kCrowdedStride = 2048;

class MatMul final : public Task {
 public:
  MatMul(Builder& builder, const Step& step)
      : shape_(shape_of_product(step)),
        a_(step.operands[0]),
        b_(step.operands[1]),
        a_place_(builder.place(step.operands[0])),
        epilogue_(builder, step, true),
        blocks_(builder, shape_,
                {0.75, builder.is_constant(step.operands[1]) ? 0.25 : 0.75,
                 a_.strides.column == 1 && a_.strides.row % kCrowdedStride != 0,
                 builder.is_constant(step.operands[1]) && !repeats_elements(step.operands[1])}),
        panels_(panels_for(builder, step.operands[1])),
        gemm_(builder, blocks_, shape_.depth, panels_ ? &panels_->layout() : nullptr) {
    if (!panels_) b_place_ = builder.place(step.operands[1]);
    const bool crowded = a_.strides.row % kCrowdedStride == 0 && blocks_.most_rows() > 64 &&
                         blocks_.most_columns() >= 256;
    if (a_.strides.column != 1 || crowded) gemm_.copy_left(builder, blocks_, a_.strides.column);
  }

  Upcoming streamed() const override {
    if (!panels_) return {};
    return blocks_.streamed(panels_->constant(),
                            panels_->layout().offset(0, blocks_.most_columns()));
  }

  void run(const Frame& frame) const override {
    if (panels_) panels_->repack(frame);
    blocks_.run(frame, [&](int64_t batch, Tile tile, std::byte* scratch) {
      Product block = {};
      block.rows = tile.rows;
      block.columns = tile.columns;
      block.a = frame.at<float>(a_place_) + a_.batches.offset(batch) + tile.row * a_.strides.row;
      block.a_stride = a_.strides.row;
      block.depth = shape_.depth;
      block.segments = 1;
      tile.row += batch * shape_.rows;
      block.c = epilogue_.results(frame) + tile.row * shape_.columns + tile.column;
      block.c_stride = shape_.columns;
      block.finish = epilogue_.finish(frame, tile.row, tile.column);
      if (panels_) {
        gemm_.run(block, panels_->layout(), panels_->data(frame), batch, tile.column, scratch);
      } else {
        const float* b = frame.at<float>(b_place_) + b_.batches.offset(batch);
        gemm_.run(block, b + tile.column * b_.strides.column, b_.strides, scratch);
      }
      epilogue_.complete(frame, tile, scratch);
    });
  }

 private:
  // Packing all of a variable b first pays when many blocks would each pack the same part.
  std::optional<Panels> panels_for(Builder& builder, const View& b) const {
    const bool shared = blocks_.down() > 2 && shape_.columns > builder.kernels().panel;
    if (repeats_elements(b) || !(builder.is_constant(b) || (shared && shape_.batches == 1)))
      return {};
    return Panels(builder, b, "matrix", shape_, {b_.batches, {}, shape_.depth, b_.strides});
  }

  GemmShape shape_;
  Stack a_;
  Stack b_;
  Place a_place_;
  Place b_place_;
  Epilogue epilogue_;
  Blocks blocks_;
  std::optional<Panels> panels_;
  Gemm gemm_;
};

// A few rows by a variable b that is packed along one of its axes.
class Thin final : public Task {
 public:
  static bool suits(const Builder& builder, const Step& step) {
    if (builder.is_constant(step.operands[1]) || Stack(step.operands[0]).strides.column != 1)
      return false;
    const GemmShape shape = shape_of_product(step);
    const Strides2 b = Stack(step.operands[1]).strides;
    return (b.row == 1 && shape.rows <= 8 && shape.depth >= 16) ||
           (b.column == 1 && shape.rows <= 2 && shape.columns >= 256);
  }

  Thin(Builder& builder, const Step& step)
      : kernels_(builder.kernels()),
        shape_(shape_of_product(step)),
        a_(step.operands[0]),
        b_(step.operands[1]),
        a_place_(builder.place(step.operands[0])),
        b_place_(builder.place(step.operands[1])),
        epilogue_(builder, step, false) {}

  std::string_view method() const override { return "thin"; }

  void run(const Frame& frame) const override {
    const bool dots = b_.strides.row == 1;
    const auto kernel = dots ? kernels_.dot_columns : kernels_.combine_rows;
    // Rows are cut no shorter than the threads need, as long runs stream best.
    const int64_t share = round_up(ceil_div(shape_.columns, frame.pool.threads()), 64);
    const int64_t width = std::min(
        shape_.columns, dots ? (shape_.depth < 1024 ? 64 : 8) : std::min<int64_t>(share, 4096));
    const int64_t across = ceil_div(shape_.columns, width);
    const auto multiply = [&](int64_t begin, int64_t end, std::byte* scratch) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t batch = item / across;
        const int64_t column = item % across * width;
        const Tile tile = {batch * shape_.rows, shape_.rows, column,
                           std::min(width, shape_.columns - column)};
        const float* b = frame.at<float>(b_place_) + b_.batches.offset(batch);
        kernel({frame.at<float>(a_place_) + a_.batches.offset(batch), a_.strides.row, tile.rows,
                b + column * b_.strides.column, dots ? b_.strides.column : b_.strides.row,
                tile.columns, shape_.depth,
                epilogue_.results(frame) + tile.row * shape_.columns + column, shape_.columns});
        epilogue_.complete(frame, tile, scratch);
      }
    };
    frame.parallel_ranges(shape_.batches * across, width * shape_.depth / 2, multiply);
  }

 private:
  const Kernels& kernels_;
  GemmShape shape_;
  Stack a_;
  Stack b_;
  Place a_place_;
  Place b_place_;
  Epilogue epilogue_;
};

// (a b)' = b' a'. A result of one column lies in memory as its transpose does.
Step transposed_product(Step step) {
  const Axes order = swap_last_two(step.output.shape.size());
  step.operands = {transposed(step.operands[1], order), transposed(step.operands[0], order)};
  step.output = transposed(step.output, order);
  for (View& load : step.loads) load = transposed(load, order);
  return step;
}

}  // namespace

TaskPtr make_matmul(Builder& builder, const Step& step) {
  if (step.operands[0].dtype != DType::Float32) return make_plain_matmul(builder, step);
  const GemmShape shape = shape_of_product(step);
  if (shape.columns == 1 && shape.rows > 1) return make_matmul(builder, transposed_product(step));
  if (Thin::suits(builder, step)) return std::make_unique<Thin>(builder, step);
  return std::make_unique<MatMul>(builder, step);
}

}  // namespace dmlx::cpu
