// Float32 pooling, and convolution that is depthwise or has small groups.
#include <bit>

#include "backends/cpu/convolution.h"
#include "backends/cpu/epilogue.h"

namespace dmlx::cpu {
namespace {

class Channelwise final : public LineTask {
 public:
  Channelwise(Builder& builder, const Step& step)
      : kernels_(builder.kernels()),
        window_(step),
        group_(step.op == Op::Conv2d ? window_.channels / window_.groups : 1),
        x_(builder.place(step.operands[0])),
        epilogue_(builder, step, step.op == Op::Conv2d),
        kernel_(step.op == Op::MaxPool2d ? kernels_.max_pool : kernels_.average_pool) {
    if (step.op != Op::Conv2d) return;
    kernel_ = kernels_.depthwise;
    const View& weights = step.operands[1];
    const int64_t bytes = 4 * window_.taps() * group_ * window_.channels;
    weight_strides_ = weights.strides;
    if (!builder.is_constant(weights)) {
      variable_weights_ = builder.place(weights);
      workspace_ = builder.workspace(bytes);
      return;
    }
    const auto pack = [&](const std::byte* values) {
      const Bytes packed = allocate_bytes(bytes);
      pack_taps(packed.get(), values);
      return Weight{packed, bytes};
    };
    constant_weights_ = builder.packed(weights, Fingerprint().with("taps"), pack)->data.get();
  }

  std::string_view method() const override {
    return weight_strides_.empty() ? "" : group_ > 1 ? "small groups" : "depthwise";
  }

  void run(const Frame& frame) const override {
    if (variable_weights_) pack_taps(frame.at(workspace_), frame.at(*variable_weights_));
    // A long line, as of audio, is cut so that the threads can share it.
    const int64_t pixel_cost =
        window_.channels * (window_.taps() * group_ / 8 + 1 + epilogue_.cost());
    const int64_t width = std::min(window_.x.output, round_up(ceil_div(1 << 16, pixel_cost), 7));
    const int64_t across = ceil_div(window_.x.output, width);
    const auto slide = [&](int64_t begin, int64_t end, std::byte* scratch) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t column = item % across * width;
        run_piece(frame, item / across, column, std::min(width, window_.x.output - column),
                  scratch);
      }
    };
    frame.parallel_ranges(window_.batch * window_.y.output * across, width * pixel_cost, slide);
  }

  void run_lines(const Frame& frame, int64_t begin, int64_t end,
                 std::byte* scratch) const override {
    for (int64_t line = begin; line < end; ++line) {
      run_piece(frame, line, 0, window_.x.output, scratch);
    }
  }

 private:
  // From [C, group, KH, KW], as `WindowRow` has them.
  void pack_taps(std::byte* to, const std::byte* from) const {
    const Strides& strides = weight_strides_;
    const int64_t line = window_.x.taps * window_.channels;
    for (int64_t i = 0; i < window_.y.taps; ++i) {
      for (int64_t turn = 0; turn < group_; ++turn) {
        for (int64_t own = 0; own < group_; ++own) {
          kernels_.copy(to + 4 * ((i * group_ + turn) * line + own), {window_.channels, group_},
                        from + 4 * (own * strides[0] + (own ^ turn) * strides[1] + i * strides[2]),
                        {strides[3], group_ * strides[0]}, window_.x.taps, window_.groups, 4);
        }
      }
    }
  }

  void run_piece(const Frame& frame, int64_t line, int64_t column, int64_t pixels,
                 std::byte* scratch) const {
    const WindowAxis& x = window_.x;
    const WindowAxis& y = window_.y;
    const int64_t row = line % y.output;
    const int64_t first = y.first_tap(row);
    const int64_t pixel = line * x.output + column;
    const int64_t line_floats = x.input * window_.channels;
    WindowRow piece = {};
    piece.rows = y.end_tap(row) - first;
    piece.x = frame.at<float>(x_);
    if (piece.rows > 0) piece.x += (line / y.output * y.input + y.source(row, first)) * line_floats;
    piece.x_stride = y.dilation * line_floats;
    piece.width = x.input;
    piece.channels = window_.channels;
    piece.taps = x.taps;
    piece.step = x.step;
    piece.dilation = x.dilation;
    piece.pad = -x.source(column, 0);
    if (const std::byte* weights = variable_weights_ ? frame.at(workspace_) : constant_weights_) {
      piece.weights =
          reinterpret_cast<const float*>(weights) + first * group_ * x.taps * window_.channels;
    }
    piece.group = group_;
    piece.divisor = static_cast<float>(window_.taps());
    piece.out = epilogue_.results(frame) + pixel * window_.channels;
    piece.out_width = pixels;
    piece.finish = epilogue_.finish(frame, pixel, 0);
    kernel_(piece);
    epilogue_.complete(frame, {pixel, pixels, 0, window_.channels}, scratch);
  }

  const Kernels& kernels_;
  Window window_;
  int64_t group_;  // its channels
  Place x_;
  Epilogue epilogue_;
  void (*kernel_)(const WindowRow&);
  Strides weight_strides_;
  const std::byte* constant_weights_ = nullptr;
  std::optional<Place> variable_weights_;
  Place workspace_;
};

}  // namespace

bool is_channelwise(const Builder& builder, const Step& step) {
  if (step.op != Op::Conv2d) return true;
  const Window window(step);
  const auto group = static_cast<uint64_t>(window.channels / window.groups);
  // A dense convolution may have gaps between its pixels. Four lanes are too few to gain.
  const bool is_small = window.groups > 1 && std::has_single_bit(group) &&
                        builder.kernels().lanes >= std::max<int64_t>(8, group);
  return window.channels == window.filters && (group == 1 || is_small);
}

LineTaskPtr make_channelwise(Builder& builder, const Step& step) {
  return std::make_unique<Channelwise>(builder, step);
}

}  // namespace dmlx::cpu
