// Products with quantised weights, which stay packed.
#include "backends/cpu/epilogue.h"
#include "backends/cpu/gemm.h"
#include "backends/cpu/kernels/amx.h"
#include "backends/cpu/quantized_weights.h"

namespace dmlx::cpu {
namespace {

class PackedProduct : public Task {
 public:
  Upcoming streamed() const override {
    const QuantizedPanel first = weights_.panel(0);
    const int64_t panels = ceil_div(blocks_.most_columns(), kernels_.panel);
    return blocks_.streamed(first.data, panels * weights_.groups() * first.group_bytes);
  }

 protected:
  PackedProduct(Builder& builder, const Step& step, FetchCosts costs)
      : kernels_(builder.kernels()),
        shape_(shape_of_product(step)),
        a_(builder.place(step.operands[0])),
        weights_(builder, step),
        epilogue_(builder, step, true),
        blocks_(builder, shape_, costs) {}

  // Calls `multiply(panel, results, finish, scratch)` for each block's part of each panel.
  template <class Multiply>
  void for_each_panel(const Frame& frame, const Multiply& multiply) const {
    blocks_.run(frame, [&](int64_t /*batch*/, const Tile& tile, std::byte* scratch) {
      const int64_t end = tile.column + tile.columns;
      for (int64_t column = tile.column; column < end; column += kernels_.panel) {
        multiply(Tile{tile.row, tile.rows, column, std::min(kernels_.panel, end - column)},
                 epilogue_.results(frame) + tile.row * shape_.columns + column,
                 epilogue_.finish(frame, tile.row, column), scratch);
      }
      epilogue_.complete(frame, tile, scratch);
    });
  }

  const Kernels& kernels_;
  GemmShape shape_;
  Place a_;
  QuantizedWeights weights_;
  Epilogue epilogue_;
  Blocks blocks_;
};

// Float activations meet a piece of a panel at a time, widened into the cache.
class WideningProduct final : public PackedProduct {
 public:
  WideningProduct(Builder& builder, const Step& step)
      : PackedProduct(builder, step, {0.75, 1, true, true}),
        piece_(blocks_.most_rows() <= 2 * kTileRows ? 4096 / kernels_.panel : 384),
        wide_scratch_(builder.scratch(4 * piece_ * kernels_.panel)) {}

  std::string_view method() const override { return "widened"; }

  void run(const Frame& frame) const override {
    for_each_panel(
        frame, [&](const Tile& tile, float* c, const Finish& finish, std::byte* scratch) {
          auto* wide = reinterpret_cast<float*>(scratch + wide_scratch_);
          const QuantizedPanel panel = weights_.panel(tile.column);
          Product product = {};
          product.rows = tile.rows;
          product.columns = tile.columns;
          product.a_stride = shape_.depth;
          product.segments = 1;
          product.b = wide;
          product.b_stride = kernels_.panel;
          product.b_type = DType::Float32;
          product.c = c;
          product.c_stride = shape_.columns;
          for (int64_t start = 0; start < shape_.depth; start += piece_) {
            product.depth = std::min(piece_, shape_.depth - start);
            kernels_.widen_panel(panel, start, round_up(product.depth, kQuantizedGranule), wide);
            product.a = frame.at<float>(a_) + tile.row * shape_.depth + start;
            product.accumulates = start > 0;
            if (start + piece_ >= shape_.depth) product.finish = finish;
            kernels_.multiply(product);
          }
        });
  }

 private:
  int64_t piece_;
  int64_t wide_scratch_;
};

// Each group of a row of the activations is first rounded to signed bytes.
class RoundingProduct final : public PackedProduct {
 public:
  RoundingProduct(Builder& builder, const Step& step)
      : PackedProduct(builder, step, {0.25, 0.25, true, true}),
        multiply_(builder.engine().multiply_quantized),
        stride_(weights_.groups() * weights_.group()),
        bytes_(builder.workspace(shape_.rows * stride_)),
        groups_(builder.workspace(shape_.rows * weights_.groups() * int64_t{sizeof(RowGroup)})) {}

  std::string_view method() const override { return "8-bit"; }

  void run(const Frame& frame) const override {
    auto* bytes = frame.at<int8_t>(bytes_);
    auto* groups = frame.at<RowGroup>(groups_);
    frame.parallel_ranges(shape_.rows, stride_, [&](int64_t begin, int64_t end, std::byte*) {
      for (int64_t row = begin; row < end; ++row) {
        kernels_.round_row(frame.at<float>(a_) + row * shape_.depth, shape_.depth, weights_.group(),
                           bytes + row * stride_, groups + row * weights_.groups());
      }
    });
    for_each_panel(frame, [&](const Tile& tile, float* c, const Finish& finish, std::byte*) {
      multiply_({.rows = tile.rows,
                 .columns = tile.columns,
                 .groups = weights_.groups(),
                 .a = bytes + tile.row * stride_,
                 .a_groups = groups + tile.row * weights_.groups(),
                 .b = weights_.panel(tile.column),
                 .c = c,
                 .c_stride = shape_.columns,
                 .finish = finish});
    });
  }

 private:
  QuantizedKernel multiply_;
  int64_t stride_;
  Place bytes_;
  Place groups_;
};

// Both operands are rounded to bfloat16, which errs less than 8-bit activations do. Unlike bytes,
// it needs no scaling after each group, for which the sums would have to leave AMX's registers.
class AmxProduct final : public PackedProduct {
 public:
  static constexpr int64_t kFewestRows = 32;  // that repay the widening

  AmxProduct(Builder& builder, const Step& step)
      : PackedProduct(builder, step, {0.5, 4, true}),
        amx_(*builder.amx()),
        piece_(round_up(ceil_div(shape_.depth, ceil_div(shape_.depth, kDeepest)), kAmxDepth)),
        // An odd number of cache lines apart, the rows fall in different sets.
        stride_((ceil_div(shape_.depth, kAmxDepth) | 1) * kAmxDepth),
        narrow_(builder.workspace(2 * shape_.rows * stride_)),
        wide_scratch_(builder.scratch(4 * kAmxDepth * kernels_.panel)),
        paired_scratch_(builder.scratch(2 * piece_ * kernels_.panel)) {}

  std::string_view method() const override { return "AMX"; }

  void run(const Frame& frame) const override {
    auto* narrow = frame.at<uint16_t>(narrow_);
    frame.parallel_ranges(shape_.rows, stride_, [&](int64_t begin, int64_t end, std::byte*) {
      for (int64_t row = begin; row < end; ++row) {
        amx_.narrow_row(narrow + row * stride_, frame.at<float>(a_) + row * shape_.depth,
                        shape_.depth);
      }
    });
    for_each_panel(
        frame, [&](const Tile& tile, float* c, const Finish& finish, std::byte* scratch) {
          for (int64_t start = 0; start < shape_.depth; start += piece_) {
            const int64_t end = std::min(start + piece_, shape_.depth);
            amx_.multiply_pairs({.rows = tile.rows,
                                 .columns = tile.columns,
                                 .depth = round_up(end - start, kAmxDepth),
                                 .a = narrow + tile.row * stride_ + start,
                                 .a_stride = stride_,
                                 .b = paired(weights_.panel(tile.column), start, end, scratch),
                                 .c = c,
                                 .c_stride = shape_.columns,
                                 .accumulates = start > 0,
                                 .finish = end == shape_.depth ? finish : Finish{}});
          }
        });
  }

 private:
  static constexpr int64_t kDeepest = 1024;

  const uint32_t* paired(const QuantizedPanel& panel, int64_t start, int64_t end,
                         std::byte* scratch) const {
    auto* wide = reinterpret_cast<float*>(scratch + wide_scratch_);
    auto* pairs = reinterpret_cast<uint32_t*>(scratch + paired_scratch_);
    for (int64_t row = start; row < end; row += kAmxDepth) {
      const int64_t count = std::min(kAmxDepth, end - row);
      kernels_.widen_panel(panel, row, round_up(count, kQuantizedGranule), wide);
      amx_.pair_rows(pairs + (row - start) / 2 * kernels_.panel, wide, count);
    }
    return pairs;
  }

  const AmxKernels& amx_;
  int64_t piece_;
  int64_t stride_;
  Place narrow_;
  int64_t wide_scratch_;
  int64_t paired_scratch_;
};

}  // namespace

TaskPtr make_quantized_matmul(Builder& builder, const Step& step) {
  if (step.attributes.rounds && shape_of_product(step).rows >= AmxProduct::kFewestRows &&
      builder.amx() != nullptr) {
    return std::make_unique<AmxProduct>(builder, step);
  }
  if (step.attributes.rounds && builder.engine().multiply_quantized != nullptr) {
    return std::make_unique<RoundingProduct>(builder, step);
  }
  return std::make_unique<WideningProduct>(builder, step);
}

}  // namespace dmlx::cpu
