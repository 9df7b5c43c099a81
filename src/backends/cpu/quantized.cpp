// Products with quantised weights, which stay packed.
#include <cstring>

#include "backends/cpu/epilogue.h"
#include "backends/cpu/gemm.h"
#include "backends/cpu/quantized_weights.h"

namespace dmlx::cpu {
namespace {

class PackedProduct : public Task {
 protected:
  PackedProduct(Builder& builder, const Step& step, FetchCosts costs, bool scales)
      : kernels_(builder.kernels()),
        shape_(shape_of_product(step)),
        a_(builder.place(step.operands[0])),
        weights_(builder, step),
        epilogue_(builder, step, true, scales),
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
      : PackedProduct(builder, step, {0.75, 1, true}, false),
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

// The activations become signed bytes first: exactly if they are integers, else by rounding.
class IntegerProduct final : public PackedProduct {
 public:
  IntegerProduct(Builder& builder, const Step& step)
      : PackedProduct(builder, step, {0.25, 0.25, true}, true),
        multiply_(builder.engine().multiply_quantized),
        dtype_(step.operands[0].dtype),
        stride_(weights_.groups() * weights_.group()),
        bytes_(builder.workspace(shape_.rows * stride_)),
        groups_(builder.workspace(shape_.rows * weights_.groups() * int64_t{sizeof(RowGroup)})) {
    if (is_integer(dtype_)) a_zero_ = builder.place(step.operands[4]);
  }

  std::string_view method() const override { return "8-bit"; }

  void run(const Frame& frame) const override {
    frame.parallel_ranges(shape_.rows, stride_ * item_size(dtype_) / 4,
                          [&](int64_t begin, int64_t end, std::byte* /*scratch*/) {
                            for (int64_t row = begin; row < end; ++row) convert_row(frame, row);
                          });
    static constexpr float kOne = 1;
    const std::optional<Matrix>& scaling = epilogue_.factors();
    const float* factors = scaling ? frame.at<float>(scaling->place) : &kOne;
    const int64_t factor_stride = scaling ? scaling->column_stride : 0;
    const int32_t a_zero =
        a_zero_ ? *frame.at<int32_t>(*a_zero_) - (dtype_ == DType::UInt8 ? 128 : 0) : 0;
    for_each_panel(frame, [&](const Tile& tile, float* c, const Finish& finish, std::byte*) {
      multiply_({.rows = tile.rows,
                 .columns = tile.columns,
                 .groups = weights_.groups(),
                 .a = frame.at<int8_t>(bytes_) + tile.row * stride_,
                 .a_groups = frame.at<RowGroup>(groups_) + tile.row * weights_.groups(),
                 .a_zero = a_zero,
                 .b = weights_.panel(tile.column),
                 .column_sums = weights_.column_sums(tile.column),
                 .factors = factors + tile.column * factor_stride,
                 .factor_stride = factor_stride,
                 .c = c,
                 .c_stride = shape_.columns,
                 .finish = finish});
    });
  }

 private:
  void convert_row(const Frame& frame, int64_t row) const {
    int8_t* to = frame.at<int8_t>(bytes_) + row * stride_;
    RowGroup* group = frame.at<RowGroup>(groups_) + row * weights_.groups();
    const int64_t depth = shape_.depth;
    if (is_integer(dtype_)) {
      *group = kernels_.centre_bytes(frame.at(a_) + row * depth, depth, dtype_ == DType::Int8, to);
    } else {
      for (int64_t start = 0; start < depth; start += weights_.group()) {
        *group++ = kernels_.round_group(frame.at<float>(a_) + row * depth + start,
                                        std::min(weights_.group(), depth - start), to + start);
      }
    }
    std::memset(to + depth, 0, stride_ - depth);
  }

  QuantizedKernel multiply_;
  DType dtype_;
  int64_t stride_;
  Place bytes_;
  Place groups_;
  std::optional<Place> a_zero_;
};

}  // namespace

TaskPtr make_quantized_matmul(Builder& builder, const Step& step) {
  const bool rounds = step.attributes.rounds && builder.engine().multiply_quantized != nullptr;
  if (rounds || is_integer(step.operands[0].dtype)) {
    return std::make_unique<IntegerProduct>(builder, step);
  }
  return std::make_unique<WideningProduct>(builder, step);
}

}  // namespace dmlx::cpu
