// Depthwise convolution of bytes. Four rows of the input are interleaved, so that a dot product
// sums a column of the window for each channel.
#include <cstring>

#include "backends/cpu/integer_operands.h"
#include "backends/cpu/requantizer.h"
#include "backends/cpu/window.h"

namespace dmlx::cpu {
namespace {

constexpr int64_t kPlaneBytes = 32 << 10;  // to stay in the first-level cache
// Every pixel under a line's windows is interleaved, which must be worth it.
constexpr int64_t kWidestStep = 8;
constexpr int64_t kWidestReach = 256;

int64_t reach(const WindowAxis& axis) { return (axis.taps - 1) * axis.dilation + 1; }

class IntegerDepthwise final : public Task {
 public:
  IntegerDepthwise(Builder& builder, const Step& step)
      : kernels_(builder.engine().integer),
        window_(step),
        planes_(ceil_div(window_.y.taps, int64_t{4})),
        weight_stride_(round_up(window_.channels, builder.kernels().lanes)),
        x_(builder, step),
        weights_(builder, step, Fingerprint().with("columns of taps"),
                 8 * planes_ * window_.x.taps * weight_stride_,
                 [&](const SignedWeights& weights, int8_t* to, int32_t* sums) {
                   pack(weights, to, sums);
                 }),
        requantizer_(builder, step) {
    const WindowAxis& x = window_.x;
    const int64_t fitting = kPlaneBytes / (4 * planes_ * window_.channels * x.step);
    const int64_t widest = std::max({fitting, reach(x), int64_t{4} * kLinePixels});
    width_ = round_up(ceil_div(x.output, ceil_div(x.output, widest)), kLinePixels);
    const int64_t slack = 4 * builder.kernels().lanes;
    plane_quads_ = round_up(span(width_) * window_.channels, slack) + slack;
    planes_scratch_ = builder.scratch(4 * planes_ * plane_quads_);
    padding_scratch_ = builder.scratch(plane_quads_);
    for (int64_t plane = 0; plane < planes_; ++plane) {
      for (int64_t tap = 0; tap < x.taps; ++tap) {
        tap_offsets_.push_back(plane * plane_quads_ + tap * x.dilation * window_.channels);
      }
    }
  }

  std::string_view method() const override { return "depthwise"; }

  void run(const Frame& frame) const override {
    const Requantization finish = requantizer_.finish(frame);
    const int64_t across = ceil_div(window_.x.output, width_);
    const int64_t cost = window_.channels * (window_.taps() / 16 + 1 + requantizer_.cost());
    const auto slide = [&](int64_t begin, int64_t end, std::byte* scratch) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t line = item / across;
        const int64_t column = item % across * width_;
        const int64_t pixels = std::min(width_, window_.x.output - column);
        const int64_t row = line * window_.x.output + column;
        kernels_.depthwise({.row = row,
                            .pixels = pixels,
                            .channels = window_.channels,
                            .planes = interleave(frame, line, column, pixels, scratch),
                            .pixel_stride = window_.x.step * window_.channels,
                            .taps = std::ssize(tap_offsets_),
                            .tap_offsets = tap_offsets_.data(),
                            .weights = reinterpret_cast<const uint32_t*>(weights_.data()),
                            .weight_stride = weight_stride_,
                            .terms = weights_.terms(x_.flipped_zero(frame), 0)},
                           finish);
        requantizer_.complete(frame, {row, pixels, 0, window_.channels}, scratch);
      }
    };
    frame.parallel_ranges(window_.batch * window_.y.output * across, width_ * cost, slide);
  }

 private:
  // The input pixels under so many outputs.
  int64_t span(int64_t pixels) const { return (pixels - 1) * window_.x.step + reach(window_.x); }

  void pack(const SignedWeights& weights, int8_t* to, int32_t* sums) const {
    int8_t* zeros = to + 4 * planes_ * window_.x.taps * weight_stride_;
    for (int64_t channel = 0; channel < window_.channels; ++channel) {
      for (int64_t i = 0; i < window_.y.taps; ++i) {
        for (int64_t j = 0; j < window_.x.taps; ++j) {
          const int64_t at = 4 * ((i / 4 * window_.x.taps + j) * weight_stride_ + channel) + i % 4;
          to[at] = weights.at(channel, 0, i, j);
          zeros[at] = weights.zero(channel);
          sums[channel] += to[at] - zeros[at];
        }
      }
    }
  }

  const uint32_t* interleave(const Frame& frame, int64_t line, int64_t column, int64_t pixels,
                             std::byte* scratch) const {
    const WindowAxis& y = window_.y;
    const int64_t channels = window_.channels;
    const int64_t left = window_.x.source(column, 0);
    const int64_t count = span(pixels);
    const int64_t first = std::clamp<int64_t>(-left, 0, count);
    const int64_t end = std::clamp(window_.x.input - left, first, count);
    const int64_t bytes = (end - first) * channels;
    const int64_t image = line / y.output;
    auto* planes = reinterpret_cast<uint32_t*>(scratch + planes_scratch_);
    auto* padding = reinterpret_cast<uint8_t*>(scratch + padding_scratch_);
    const auto source = [&](int64_t tap) -> const uint8_t* {
      // Past the last tap the weights are zeros, and any row will do.
      const int64_t row = y.source(line - image * y.output, std::min(tap, y.taps - 1));
      if (row >= 0 && row < y.input && bytes > 0) {
        return x_.data(frame) +
               ((image * y.input + row) * window_.x.input + left + first) * channels;
      }
      if (tap < y.taps) std::memset(padding, x_.stored_zero(frame), bytes);
      return padding;
    };
    const int zero = x_.flipped_zero(frame);
    for (int64_t tap = 0; tap < y.taps; tap += 4) {
      uint32_t* plane = planes + tap / 4 * plane_quads_;
      const uint8_t* const rows[4] = {source(tap), source(tap + 1), source(tap + 2),
                                      source(tap + 3)};
      kernels_.interleave(plane + first * channels, rows, bytes, x_.flips());
      if (first > 0) std::memset(plane, zero, 4 * first * channels);
      if (end < count) std::memset(plane + end * channels, zero, 4 * (count - end) * channels);
    }
    return planes;
  }

  const IntegerKernels& kernels_;
  Window window_;
  int64_t planes_;
  int64_t weight_stride_;
  Activations x_;
  IntegerWeights weights_;
  Requantizer requantizer_;
  int64_t width_;  // of the pieces into which a line is cut
  int64_t plane_quads_;
  int64_t planes_scratch_;
  int64_t padding_scratch_;
  std::vector<int64_t> tap_offsets_;
};

}  // namespace

TaskPtr make_integer_depthwise(Builder& builder, const Step& step) {
  if (step.op != Op::IntegerConv2d) return nullptr;
  const Window window(step);
  if (window.groups != window.channels || window.groups != window.filters ||
      window.x.step > kWidestStep || reach(window.x) > kWidestReach) {
    return nullptr;
  }
  return std::make_unique<IntegerDepthwise>(builder, step);
}

}  // namespace dmlx::cpu
