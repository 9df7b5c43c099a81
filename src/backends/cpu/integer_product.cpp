// Products and convolutions of 8-bit activations and constant 8-bit weights.
#include <cstring>

#include "backends/cpu/gemm.h"
#include "backends/cpu/integer_operands.h"
#include "backends/cpu/kernels/amx.h"
#include "backends/cpu/requantizer.h"
#include "backends/cpu/window.h"

namespace dmlx::cpu {
namespace {

Window window_of(const Step& step) {
  if (step.op == Op::IntegerConv2d) return Window(step);
  const int64_t columns = step.output.shape.back();
  const int64_t rows = element_count(step.output.shape) / columns;
  return {rows, step.operands[0].shape.back(), columns};
}

// Neighbouring groups that together fill no more than a vector run as one, whose weights are block
// diagonal. That takes no more instructions, and moves longer pieces.
int64_t groups_to_merge(const Window& window, int64_t lanes) {
  int64_t count = std::max<int64_t>(1, lanes / (window.filters / window.groups));
  while (window.groups % count != 0) --count;
  return count;
}

// Each row of the product holds the bytes under one output pixel, tap by tap. Bytes are so cheap to
// move, beside the sums that they enter, that each block simply gathers its rows.
class IntegerProductTask final : public Task {
 public:
  IntegerProductTask(Builder& builder, const Step& step)
      : kernels_(builder.engine().integer),
        lanes_(builder.kernels().lanes),
        panel_(builder.kernels().panel),
        window_(window_of(step)),
        groups_(window_.groups / groups_to_merge(window_, lanes_)),
        channels_(window_.channels / groups_),
        filters_(window_.filters / groups_),
        depth_(window_.taps() * channels_),
        quads_(ceil_div(depth_, int64_t{4})),
        gathers_(window_.taps() > 1 || window_.x.is_padded() || window_.y.is_padded() ||
                 window_.x.input != window_.x.output || window_.y.input != window_.y.output),
        x_(builder, step),
        weights_(builder, step, Fingerprint().with("quads").with(groups_).with(window_.groups),
                 offset(groups_, 0),
                 [&](const SignedWeights& weights, int8_t* to, int32_t* sums) {
                   pack(builder, weights, to, sums);
                 }),
        prepares_(x_.flips() || kernels_.takes_split_rows || weights_.has_zeros() ||
                  (!gathers_ && depth_ % 4 != 0)),
        amx_(window_.pixels() > kTileRows ? builder.amx() : nullptr),
        requantizer_(builder, step),
        blocks_(builder, {groups_, window_.pixels(), quads_, filters_},
                {gathers_ || prepares_ ? 0.5 : 0.25, 0.25, !gathers_ && !prepares_,
                 !gathers_ && !prepares_}),
        stride_(round_up(depth_, depth_ < 4 * lanes_ && !prepares_ ? 4 : 4 * lanes_)) {
    const int64_t rows = blocks_.most_rows();
    if (gathers_) gathered_scratch_ = builder.scratch(rows * stride_);
    if (prepares_) prepared_scratch_ = builder.scratch(rows * prepared_stride());
    if (weights_.has_zeros()) sums_scratch_ = builder.scratch(4 * rows);
    if (window_.groups == 1 && builder.sources().can_release(step.operands[1])) {
      builder.sources().release(step.operands[1], unpacker(step));
    }
  }

  std::string_view method() const override { return amx_ != nullptr ? "AMX" : ""; }
  Upcoming streamed() const override {
    return blocks_.streamed(weights_.data(), offset(0, blocks_.most_columns()));
  }

  void run(const Frame& frame) const override {
    const Requantization finish = requantizer_.finish(frame);
    const int32_t a_zero = x_.flipped_zero(frame);
    blocks_.run(frame, [&](int64_t group, const Tile& tile, std::byte* scratch) {
      IntegerProduct product = rows_of(frame, group, tile, scratch);
      const int64_t end = tile.column + tile.columns;
      product.column = group * filters_ + tile.column;
      product.columns = tile.columns;
      product.b = weights_.data() + offset(group, tile.column);
      product.terms = weights_.terms(a_zero, product.column);
      product.upcoming = weights_.data() + offset(group, end < filters_ ? end : 0);
      (amx_ != nullptr ? amx_->multiply_bytes : kernels_.multiply)(product, finish);
      requantizer_.complete(
          frame, {tile.row, tile.rows, group * filters_ + tile.column, tile.columns}, scratch);
    });
  }

 private:
  // Of the panel that starts at this column of the group.
  int64_t offset(int64_t group, int64_t column) const {
    return 4 * quads_ * (group * round_up(filters_, lanes_) + column);
  }
  int64_t prepared_stride() const { return kernels_.takes_split_rows ? 2 * stride_ : stride_; }

  void pack(Builder& builder, const SignedWeights& weights, int8_t* to, int32_t* sums) const {
    const int64_t panels = ceil_div(filters_, panel_);
    const auto pack_panels = [&](int64_t begin, int64_t end, std::byte* /*scratch*/) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t group = item / panels;
        const int64_t first = item % panels * panel_;
        const int64_t columns = std::min(panel_, filters_ - first);
        for (int64_t j = 0; j < columns; ++j) {
          const int64_t filter = group * filters_ + first + j;
          sums[filter] = pack_filter(weights, filter, to + offset(group, first) + 4 * j,
                                     4 * round_up(columns, lanes_));
        }
      }
    };
    builder.packing_frame(nullptr, 0)
        .parallel_ranges(groups_ * panels, depth_ * panel_, pack_panels);
  }

  // Gives the sum of the weights less their zero point.
  int32_t pack_filter(const SignedWeights& weights, int64_t filter, int8_t* to,
                      int64_t line_bytes) const {
    const int64_t own_channels = window_.channels / window_.groups;
    const int64_t first = filter % filters_ / (window_.filters / window_.groups) * own_channels;
    const int8_t zero = weights.zero(filter);
    uint32_t sum = 0;
    int64_t place = 0;
    for (int64_t i = 0; i < window_.y.taps; ++i) {
      for (int64_t j = 0; j < window_.x.taps; ++j) {
        for (int64_t channel = -first; channel < channels_ - first; ++channel, ++place) {
          const bool is_own = channel >= 0 && channel < own_channels;
          const int8_t level = is_own ? weights.at(filter, channel, i, j) : zero;
          to[(place >> 2) * line_bytes + (place & 3)] = level;
          sum += static_cast<uint32_t>(level - zero);
        }
      }
    }
    return static_cast<int32_t>(sum);
  }

  // Undoes `pack`, for a single group.
  WeightSources::Unpack unpacker(const Step& step) const {
    return [packed = weights_.shared_data(), strides = filter_strides(step), flip = sign_flip(step),
            window = window_, panel = panel_, lanes = lanes_, quads = quads_](std::byte* to) {
      for (int64_t filter = 0; filter < window.filters; ++filter, to += strides[0]) {
        const int64_t first = filter / panel * panel;
        const int64_t line_bytes = 4 * round_up(std::min(panel, window.filters - first), lanes);
        const std::byte* from = packed.get() + 4 * (quads * first + filter - first);
        for (int64_t tap = 0, place = 0; tap < window.taps(); ++tap) {
          std::byte* own = to + tap / window.x.taps * strides[2] + tap % window.x.taps * strides[3];
          for (int64_t channel = 0; channel < window.channels; ++channel, ++place) {
            own[channel * strides[1]] = from[(place >> 2) * line_bytes + (place & 3)] ^ flip;
          }
        }
      }
    };
  }

  // The product, but for its columns.
  IntegerProduct rows_of(const Frame& frame, int64_t group, const Tile& tile,
                         std::byte* scratch) const {
    const uint8_t* x = x_.data(frame) + group * channels_;
    ByteRows rows = {x, window_.channels, tile.rows, depth_};
    if (gathers_) {
      auto* to = reinterpret_cast<uint8_t*>(scratch + gathered_scratch_);
      gather(to, x, x_.stored_zero(frame), tile);
      rows.first = to;
      rows.stride = stride_;
    } else {
      rows.first += tile.row * window_.channels;
    }
    auto* sums =
        weights_.has_zeros() ? reinterpret_cast<int32_t*>(scratch + sums_scratch_) : nullptr;
    if (prepares_) {
      auto* to = reinterpret_cast<uint8_t*>(scratch + prepared_scratch_);
      kernels_.prepare_rows(to, prepared_stride(), rows, x_.flips(), sums);
      rows.first = to;
      rows.stride = prepared_stride();
    }
    IntegerProduct product = {};
    product.row = tile.row;
    product.rows = tile.rows;
    product.quads = quads_;
    product.a = rows.first;
    product.a_stride = rows.stride;
    product.row_sums = sums;
    return product;
  }

  void gather(uint8_t* to, const uint8_t* x, uint8_t zero, const Tile& tile) const {
    const WindowAxis& y = window_.y;
    const int64_t width = window_.x.output;
    for (int64_t pixel = tile.row, end = tile.row + tile.rows; pixel < end;) {
      const int64_t line = pixel / width;
      const int64_t image = line / y.output;
      const int64_t column = pixel - line * width;
      const int64_t pixels = std::min(end - pixel, width - column);
      for (int64_t tap = 0; tap < y.taps; ++tap) {
        const int64_t row = y.source(line - image * y.output, tap);
        const bool is_inside = row >= 0 && row < y.input;
        gather_line(
            to + tap * window_.x.taps * channels_,
            is_inside ? x + (image * y.input + row) * window_.x.input * window_.channels : nullptr,
            zero, column, column + pixels);
      }
      to += pixels * stride_;
      pixel += pixels;
    }
  }

  // One row of the window, for the output columns from `begin` up to `end`. A null line is padding.
  void gather_line(uint8_t* to, const uint8_t* line, uint8_t zero, int64_t begin,
                   int64_t end) const {
    const WindowAxis& x = window_.x;
    // These taps are neighbours in the input too.
    const int64_t together = x.dilation == 1 && groups_ == 1 ? x.taps : 1;
    for (int64_t column = begin; column < end;) {
      uint8_t* row = to + (column - begin) * stride_;
      const int64_t room = x.input - 1 - x.source(column, x.taps - 1);
      const bool is_whole = line != nullptr && x.source(column, 0) >= 0 && room >= 0;
      const int64_t pixels = is_whole ? std::min(end - column, room / x.step + 1) : 1;
      const int64_t first = is_whole || line == nullptr ? 0 : x.first_tap(column);
      const int64_t last = is_whole ? x.taps : line == nullptr ? 0 : x.end_tap(column);
      if (first > 0) std::memset(row, zero, first * channels_);
      if (last < x.taps) std::memset(row + last * channels_, zero, (x.taps - last) * channels_);
      for (int64_t tap = first; tap < last; tap += together) {
        kernels_.copy_rows(
            row + tap * channels_, stride_,
            {line + x.source(column, tap) * window_.channels, x.step * window_.channels, pixels,
             std::min(together, last - tap) * channels_});
      }
      column += pixels;
    }
  }

  const IntegerKernels& kernels_;
  int64_t lanes_;
  int64_t panel_;
  Window window_;
  int64_t groups_;    // once merged
  int64_t channels_;  // of one such group, as are the filters
  int64_t filters_;
  int64_t depth_;
  int64_t quads_;
  bool gathers_;
  Activations x_;
  IntegerWeights weights_;
  bool prepares_;
  const AmxKernels* amx_;
  Requantizer requantizer_;
  Blocks blocks_;
  int64_t stride_;  // of the gathered rows
  int64_t gathered_scratch_ = 0;
  int64_t prepared_scratch_ = 0;
  int64_t sums_scratch_ = 0;
};

}  // namespace

TaskPtr make_integer_product(Builder& builder, const Step& step) {
  if (TaskPtr depthwise = make_integer_depthwise(builder, step)) return depthwise;
  return std::make_unique<IntegerProductTask>(builder, step);
}

}  // namespace dmlx::cpu
