#include "backends/cpu/plain.h"

#include <cstring>
#include <limits>

#include "backends/cpu/formula.h"
#include "backends/cpu/scalar/arithmetic.h"
#include "backends/cpu/scalar/scalar.h"
#include "backends/cpu/window.h"

namespace dmlx::cpu {
namespace {

class PlainMatMul final : public Task {
 public:
  PlainMatMul(Builder& builder, const View& a, const View& b, const View& output)
      : product_(scalar::row_product(a.dtype)),
        a_(builder.place(a), a),
        b_(builder.place(b)),
        output_(builder.place(output)),
        b_batch_(b.shape, b.strides, b.shape.size() - 2),
        b_strides_{b.strides.end()[-2], b.strides.back()},
        rows_(a.shape.end()[-2]),
        depth_(a.shape.back()),
        columns_(b.shape.back()),
        all_rows_(element_count(output.shape) / columns_) {}

  void run(const Frame& frame) const override {
    const int64_t item = a_.item_bytes;
    const auto multiply = [&](int64_t begin, int64_t end, std::byte* /*scratch*/) {
      for (int64_t row = begin; row < end; ++row) {
        std::byte* out = frame.at(output_) + row * columns_ * item;
        std::memset(out, 0, columns_ * item);
        product_(out, frame.at(a_.place) + a_.rows.offset(row) * item, a_.column_stride,
                 frame.at(b_) + b_batch_.offset(row / rows_) * item, b_strides_, depth_, columns_);
      }
    };
    frame.parallel_ranges(all_rows_, depth_ * columns_, multiply);
  }

 private:
  scalar::RowProduct product_;
  Matrix a_;
  Place b_;
  Place output_;
  Indexer b_batch_;
  Strides2 b_strides_;
  int64_t rows_;
  int64_t depth_;
  int64_t columns_;
  int64_t all_rows_;
};

class PlainConvolution final : public Task {
 public:
  PlainConvolution(Builder& builder, const Step& step)
      : product_(scalar::row_product(step.output.dtype)),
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
        product_(out + group * filters * item_bytes_,
                 frame.at(x_) + (source * window_.channels + group * depth) * item_bytes_, 1,
                 frame.at(weights_) + weight * item_bytes_, {strides_[1], strides_[0]}, depth,
                 filters);
      }
    });
  }

  scalar::RowProduct product_;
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
  return std::make_unique<PlainMatMul>(builder, step.operands[0], step.operands[1], step.output);
}

TaskPtr make_plain_convolution(Builder& builder, const Step& step) {
  return std::make_unique<PlainConvolution>(builder, step);
}

TaskPtr make_plain_pooling(Builder& builder, const Step& step) {
  return std::make_unique<PlainPooling>(builder, step);
}

}  // namespace dmlx::cpu
