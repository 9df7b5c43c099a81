#include "backends/cpu/plain.h"

#include <cstring>
#include <limits>

#include "backends/cpu/gemm.h"
#include "backends/cpu/scalar/arithmetic.h"
#include "backends/cpu/scalar/scalar.h"
#include "backends/cpu/window.h"
#include "base/interrupt.h"

namespace dmlx::cpu {
namespace {

class PlainMatMul final : public Task {
 public:
  PlainMatMul(Builder& builder, const Step& step)
      : shape_(shape_of_product(step)),
        a_(step.operands[0]),
        b_(step.operands[1]),
        a_place_(builder.place(step.operands[0])),
        b_place_(builder.place(step.operands[1])),
        output_(builder.place(step.output)),
        item_bytes_(item_size(step.output.dtype)),
        blocks_(builder, shape_, {0.25, 0.5, false}),
        product_(builder.kernels().product_loop(step.output.dtype)) {
    if (product_ == nullptr || shape_.rows < 3) product_ = scalar::product_loop(step.output.dtype);
  }

  // An interrupt waits for the pieces that have begun, so blocks are cut further: into strips of
  // columns, and into passes over the depth.
  void run(const Frame& frame) const override {
    const int64_t width = std::min(blocks_.most_columns(), kWidestStrip);
    const int64_t strips = ceil_div(blocks_.most_columns(), width);
    const int64_t area = blocks_.most_rows() * width;
    const int64_t pass = round_up(ceil_div(kMostProducts, area), 128);
    for (int64_t first = 0; first < shape_.depth; first += pass) {
      const int64_t depth = std::min(pass, shape_.depth - first);
      const auto multiply_strips = [&](int64_t begin, int64_t end, std::byte* /*scratch*/) {
        for (int64_t item = begin; item < end; ++item) {
          Tile tile = blocks_.tile(item / strips);
          const int64_t skipped = item % strips * width;
          tile.column += skipped;
          tile.columns = std::min(width, tile.columns - skipped);
          if (tile.columns > 0) multiply(frame, blocks_.batch(item / strips), tile, first, depth);
        }
      };
      if (first > 0) check_interrupt();
      frame.parallel_ranges(blocks_.count() * strips, area * (depth + 16) / 16 + depth * width / 2,
                            multiply_strips);
    }
  }

 private:
  static constexpr int64_t kWidestStrip = 1024;
  static constexpr int64_t kMostProducts = 1 << 26;  // in one piece

  void multiply(const Frame& frame, int64_t batch, const Tile& tile, int64_t first,
                int64_t depth) const {
    const int64_t a =
        a_.batches.offset(batch) + tile.row * a_.strides.row + first * a_.strides.column;
    const int64_t b =
        b_.batches.offset(batch) + first * b_.strides.row + tile.column * b_.strides.column;
    const int64_t row_bytes = shape_.columns * item_bytes_;
    std::byte* c = frame.at(output_) + (batch * shape_.rows + tile.row) * row_bytes +
                   tile.column * item_bytes_;
    for (int64_t i = 0; first == 0 && i < tile.rows; ++i)
      std::memset(c + i * row_bytes, 0, tile.columns * item_bytes_);
    product_({tile.rows, depth, tile.columns, frame.at(a_place_) + a * item_bytes_, a_.strides,
              frame.at(b_place_) + b * item_bytes_, b_.strides, c, shape_.columns});
  }

  GemmShape shape_;
  Stack a_;
  Stack b_;
  Place a_place_;
  Place b_place_;
  Place output_;
  int64_t item_bytes_;
  Blocks blocks_;
  ProductLoop product_;
};

class PlainConvolution final : public Task {
 public:
  PlainConvolution(Builder& builder, const Step& step)
      : product_(scalar::product_loop(step.output.dtype)),
        window_(step),
        x_(builder.place(step.operands[0])),
        weights_(builder.place(step.operands[1])),
        output_(builder.place(step.output)),
        strides_(step.operands[1].strides),
        item_bytes_(item_size(step.output.dtype)) {}

  void run(const Frame& frame) const override {
    const int64_t cost = window_.taps() * window_.channels / window_.groups * window_.filters;
    frame.parallel_ranges(window_.pixels(), cost, [&](int64_t begin, int64_t end, std::byte*) {
      for (int64_t pixel = begin; pixel < end; ++pixel) convolve(frame, pixel);
    });
  }

 private:
  void convolve(const Frame& frame, int64_t pixel) const {
    const int64_t depth = window_.channels / window_.groups;
    const int64_t filters = window_.filters / window_.groups;
    std::byte* out = frame.at(output_) + pixel * window_.filters * item_bytes_;
    std::memset(out, 0, window_.filters * item_bytes_);
    window_.for_each_tap(pixel, [&](int64_t i, int64_t j, int64_t source) {
      for (int64_t group = 0; group < window_.groups; ++group) {
        const int64_t weight = group * filters * strides_[0] + i * strides_[2] + j * strides_[3];
        const std::byte* x =
            frame.at(x_) + (source * window_.channels + group * depth) * item_bytes_;
        product_({1,
                  depth,
                  filters,
                  x,
                  {0, 1},
                  frame.at(weights_) + weight * item_bytes_,
                  {strides_[1], strides_[0]},
                  out + group * filters * item_bytes_,
                  0});
      }
    });
  }

  ProductLoop product_;
  Window window_;
  Place x_;
  Place weights_;
  Place output_;
  Strides strides_;
  int64_t item_bytes_;
};

class PlainPooling final : public Task {
 public:
  PlainPooling(Builder& builder, const Step& step)
      : window_(step),
        x_(builder.place(step.operands[0])),
        output_(builder.place(step.output)),
        pixel_bytes_(window_.channels * item_size(step.output.dtype)),
        start_(pixel_bytes_) {
    const DType dtype = step.output.dtype;
    const bool average = step.op == Op::AveragePool2d;
    combine_ = scalar::elementwise_loop(average ? Op::Add : Op::Maximum, dtype);
    if (average) divide_ = scalar::elementwise_loop(Op::Divide, dtype);
    scalar::with_type(dtype, [&]<class T>(T) {
      using Limits = std::numeric_limits<T>;
      const T lowest = Limits::has_infinity ? scalar::negative(Limits::infinity()) : Limits::min();
      fill(start_, average ? T{0} : lowest);
      fill(divisor_, static_cast<T>(window_.taps()));
    });
  }

  void run(const Frame& frame) const override {
    const auto pool = [&](int64_t begin, int64_t end, std::byte* /*scratch*/) {
      for (int64_t pixel = begin; pixel < end; ++pixel) {
        std::byte* out = frame.at(output_) + pixel * pixel_bytes_;
        std::memcpy(out, start_.data(), pixel_bytes_);
        window_.for_each_tap(pixel, [&](int64_t /*i*/, int64_t /*j*/, int64_t source) {
          combine_(out, out, frame.at(x_) + source * pixel_bytes_, nullptr, window_.channels);
        });
        if (divide_ != nullptr) divide_(out, out, divisor_.data(), nullptr, window_.channels);
      }
    };
    frame.parallel_ranges(window_.pixels(), window_.taps() * window_.channels, pool);
  }

 private:
  template <class T>
  void fill(std::vector<std::byte>& pixel, T value) const {
    pixel.resize(pixel_bytes_);
    std::fill_n(reinterpret_cast<T*>(pixel.data()), window_.channels, value);
  }

  Window window_;
  Place x_;
  Place output_;
  int64_t pixel_bytes_;
  std::vector<std::byte> start_;
  std::vector<std::byte> divisor_;
  Loop combine_;
  Loop divide_ = nullptr;
};

}  // namespace

TaskPtr make_plain_matmul(Builder& builder, const Step& step) {
  return std::make_unique<PlainMatMul>(builder, step);
}

TaskPtr make_plain_convolution(Builder& builder, const Step& step) {
  return std::make_unique<PlainConvolution>(builder, step);
}

TaskPtr make_plain_pooling(Builder& builder, const Step& step) {
  return std::make_unique<PlainPooling>(builder, step);
}

}  // namespace dmlx::cpu
