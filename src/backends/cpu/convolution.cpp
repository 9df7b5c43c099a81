#include "backends/cpu/convolution.h"

#include <cstring>

#include "backends/cpu/epilogue.h"
#include "backends/cpu/gemm.h"
#include "backends/cpu/plain.h"

namespace dmlx::cpu {
namespace {

// A 1 x 1 convolution reads its input in place. For any other, each block first copies the input
// under its pixels, with the padding, into strips: one for each row of the window. The taps along
// that row are then neighbours, and form one segment of the product. Dilated taps are not
// neighbours, and take a strip each.
class ImplicitGemm final : public LineTask {
 public:
  ImplicitGemm(Builder& builder, const Step& step)
      : kernels_(builder.kernels()),
        window_(step),
        channels_(window_.channels / window_.groups),
        shape_{window_.groups, window_.pixels(), window_.taps() * channels_,
               window_.filters / window_.groups},
        x_(builder.place(step.operands[0])),
        epilogue_(builder, step, true),
        blocks_(builder, shape_,
                {0.75 / static_cast<double>(window_.x.taps), 0.25, window_.taps() == 1}),
        panels_(builder, step.operands[1], "filters", shape_,
                filter_matrices(window_, step.operands[1].strides)),
        gemm_(builder, blocks_, shape_.depth, &panels_.layout()),
        in_place_(window_.taps() == 1 && !window_.y.is_padded() && !window_.x.is_padded()),
        strip_taps_(window_.x.dilation == 1 ? window_.x.taps : 1),
        advance_(std::min(window_.x.step, strip_taps_)) {
    const int64_t rows = blocks_.most_rows();
    offsets_scratch_ = builder.scratch(rows * 8);
    if (in_place_) return;
    const int64_t runs = ceil_div(rows, window_.x.output) + 1;
    strip_floats_ = round_up((rows * advance_ + runs * (strip_taps_ - advance_)) * channels_, 16);
    strips_scratch_ = builder.scratch(4 * strip_floats_ * window_.taps() / strip_taps_);
  }

  void run(const Frame& frame) const override {
    panels_.repack(frame);
    blocks_.run(frame, [&](int64_t group, const Tile& tile, std::byte* scratch) {
      run_block(frame, group, tile, scratch);
    });
  }

  void run_lines(const Frame& frame, int64_t begin, int64_t end,
                 std::byte* scratch) const override {
    const int64_t last = end * window_.x.output;
    for (int64_t pixel = begin * window_.x.output; pixel < last;) {
      const int64_t left = last - pixel;
      const int64_t even = round_up(ceil_div(left, ceil_div(left, blocks_.most_rows())), kTileRows);
      const int64_t rows = std::min({even, left, blocks_.most_rows()});
      for (int64_t group = 0; group < window_.groups; ++group) {
        run_block(frame, group, {pixel, rows, 0, shape_.columns}, scratch);
      }
      pixel += rows;
    }
  }

 private:
  // Consecutive output pixels of one line.
  struct Run {
    int64_t image;
    int64_t row;
    int64_t column;
    int64_t pixels;
  };

  template <class Visit>
  void for_each_run(const Tile& tile, const Visit& visit) const {
    const int64_t line = tile.row / window_.x.output;
    Run run = {line / window_.y.output, line % window_.y.output, tile.row % window_.x.output, 0};
    for (int64_t done = 0; done < tile.rows; done += run.pixels, run.column = 0) {
      run.pixels = std::min(tile.rows - done, window_.x.output - run.column);
      visit(run, done);
      if (++run.row == window_.y.output) {
        run.row = 0;
        ++run.image;
      }
    }
  }

  int64_t input_offset(int64_t image, int64_t row, int64_t column) const {
    return ((image * window_.y.input + row) * window_.x.input + column) * window_.input_pitch;
  }

  // `count` pixels, `step` apart from `column` on, of which those outside the input are zeros.
  void copy_pixels(float* to, const float* x, int64_t image, int64_t row, int64_t column,
                   int64_t step, int64_t count) const {
    const auto before = [&](int64_t limit) {
      const int64_t distance = std::max<int64_t>(limit - column, 0);
      return std::min(count, step == 1 ? distance : ceil_div(distance, step));
    };
    const int64_t first = before(0);
    const int64_t end = row >= 0 && row < window_.y.input ? before(window_.x.input) : first;
    if (first > 0) std::memset(to, 0, 4 * first * channels_);
    if (end < count) std::memset(to + end * channels_, 0, 4 * (count - end) * channels_);
    if (end == first) return;
    const float* from = x + input_offset(image, row, column + first * step);
    const int64_t stride = step * window_.input_pitch;
    const int64_t rows = stride == channels_ ? 1 : end - first;
    const int64_t floats = stride == channels_ ? (end - first) * channels_ : channels_;
    kernels_.copy(to + first * channels_, {channels_, 1}, from, {stride, 1}, rows, floats, 4);
  }

  void copy_strip(float* to, const float* x, const Run& run, int64_t row, int64_t tap) const {
    const int64_t column = window_.x.source(run.column, tap);
    const int64_t step = window_.x.step;
    if (strip_taps_ == 1) return copy_pixels(to, x, run.image, row, column, step, run.pixels);
    if (step == advance_) {
      return copy_pixels(to, x, run.image, row, column, 1, (run.pixels - 1) * step + strip_taps_);
    }
    for (int64_t i = 0; i < run.pixels; ++i) {
      copy_pixels(to + i * advance_ * channels_, x, run.image, row, column + i * step, 1, advance_);
    }
  }

  // The strips from the first to the last that reach the input. With a wide dilation, most of a
  // small image's lie wholly in the padding.
  std::pair<int64_t, int64_t> strips_to_read(const Tile& tile) const {
    const int64_t all = window_.taps() / strip_taps_;
    if (strip_taps_ > 1 || window_.y.dilation * window_.x.dilation == 1) return {0, all};
    int64_t first = all;
    int64_t end = 0;
    for_each_run(tile, [&](const Run& run, int64_t /*done*/) {
      for (int64_t tap = 0; tap < all; ++tap) {
        const int64_t row = window_.y.source(run.row, tap / window_.x.taps);
        const int64_t j = tap % window_.x.taps;
        if (row < 0 || row >= window_.y.input ||
            window_.x.source(run.column, j) >= window_.x.input ||
            window_.x.source(run.column + run.pixels - 1, j) < 0) {
          continue;
        }
        first = std::min(first, tap);
        end = std::max(end, tap + 1);
      }
    });
    return first < end ? std::pair(first, end) : std::pair<int64_t, int64_t>(0, 1);
  }

  // Gives the number of strips that it left out at the start.
  int64_t gather_strips(Product& block, const float* x, const Tile& tile,
                        std::byte* scratch) const {
    const std::pair wanted = strips_to_read(tile);
    auto* offsets = reinterpret_cast<int64_t*>(scratch + offsets_scratch_);
    auto* strips = reinterpret_cast<float*>(scratch + strips_scratch_);
    int64_t used = 0;
    for_each_run(tile, [&](const Run& run, int64_t done) {
      float* to = strips + used;
      for (int64_t i = 0, strip = 0; i < window_.y.taps; ++i) {
        for (int64_t j = 0; j < window_.x.taps; j += strip_taps_, ++strip) {
          if (strip < wanted.first || strip >= wanted.second) continue;
          copy_strip(to, x, run, window_.y.source(run.row, i), j);
          to += strip_floats_;
        }
      }
      for (int64_t i = 0; i < run.pixels; ++i) offsets[done + i] = used + i * advance_ * channels_;
      used = offsets[done + run.pixels - 1] + strip_taps_ * channels_;
    });
    block.a = strips;
    block.row_offsets = offsets;
    block.segments = wanted.second - wanted.first;
    block.segment_stride = strip_floats_;
    return wanted.first;
  }

  void point_at_input(Product& block, const float* x, const Tile& tile, std::byte* scratch) const {
    block.segments = 1;
    if (window_.x.input == window_.x.output && window_.y.input == window_.y.output) {
      block.a = x + tile.row * window_.input_pitch;
      block.a_stride = window_.input_pitch;
      return;
    }
    auto* offsets = reinterpret_cast<int64_t*>(scratch + offsets_scratch_);
    for_each_run(tile, [&](const Run& run, int64_t done) {
      for (int64_t i = 0; i < run.pixels; ++i) {
        offsets[done + i] = input_offset(run.image, window_.y.source(run.row, 0),
                                         window_.x.source(run.column + i, 0));
      }
    });
    block.a = x;
    block.row_offsets = offsets;
  }

  void run_block(const Frame& frame, int64_t group, const Tile& tile, std::byte* scratch) const {
    const int64_t filter = group * shape_.columns + tile.column;
    const float* x = frame.at<float>(x_) + group * channels_;
    Product block = {};
    block.rows = tile.rows;
    block.columns = tile.columns;
    block.depth = strip_taps_ * channels_;
    block.c = epilogue_.results(frame) + tile.row * window_.output_pitch + filter;
    block.c_stride = window_.output_pitch;
    block.finish = epilogue_.finish(frame, tile.row, filter);
    int64_t skipped = 0;
    if (in_place_) {
      point_at_input(block, x, tile, scratch);
    } else {
      skipped = gather_strips(block, x, tile, scratch) * block.depth;
    }
    gemm_.run(block, panels_.layout(), panels_.data(frame), group, tile.column, scratch, skipped);
    epilogue_.complete(frame, {tile.row, tile.rows, filter, tile.columns}, scratch);
  }

  const Kernels& kernels_;
  Window window_;
  int64_t channels_;  // of one group
  GemmShape shape_;
  Place x_;
  Epilogue epilogue_;
  Blocks blocks_;
  Panels panels_;
  Gemm gemm_;
  bool in_place_;
  int64_t strip_taps_;
  int64_t advance_;  // along a strip, in pixels, from one output pixel to the next
  int64_t strip_floats_ = 0;
  int64_t offsets_scratch_ = 0;
  int64_t strips_scratch_ = 0;
};

}  // namespace

Matrices filter_matrices(const Window& window, const Strides& strides) {
  const int64_t filters = window.filters / window.groups;
  const int64_t channels = window.channels / window.groups;
  return {Indexer({window.groups}, {filters * strides[0]}, 1),
          Indexer({window.y.taps, window.x.taps}, {strides[2], strides[3]}, 2),
          channels,
          {strides[1], strides[0]}};
}

LineTaskPtr make_implicit_gemm(Builder& builder, const Step& step) {
  return std::make_unique<ImplicitGemm>(builder, step);
}

TaskPtr make_window(Builder& builder, const Step& step) {
  if (step.op == Op::Conv2dWeights) return make_weight_gradient(builder, step);
  if (step.operands[0].dtype != DType::Float32) {
    return step.op == Op::Conv2d ? make_plain_convolution(builder, step)
                                 : make_plain_pooling(builder, step);
  }
  if (is_channelwise(builder, step)) return make_channelwise(builder, step);
  if (step.tag != 0) {
    return make_winograd(builder, step);
  }
  return make_implicit_gemm(builder, step);
}

}  // namespace dmlx::cpu
