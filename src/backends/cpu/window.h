// The geometry of convolution and pooling.
#pragma once

#include <algorithm>

#include "base/bytes.h"
#include "plan/plan.h"

namespace dmlx::cpu {

struct WindowAxis {
  int64_t input;
  int64_t output;
  int64_t taps;
  int64_t step;
  int64_t dilation;
  int64_t pad;

  // May lie in the padding.
  int64_t source(int64_t position, int64_t tap) const {
    return position * step + tap * dilation - pad;
  }
  // The taps from `first_tap` up to `end_tap` lie inside the input.
  int64_t first_tap(int64_t position) const { return taps_before(position, 0); }
  int64_t end_tap(int64_t position) const { return taps_before(position, input); }
  // The length of the padded input that the windows cover.
  int64_t span() const { return source(output - 1, taps - 1) + pad + 1; }
  bool is_padded() const { return pad > 0 || span() > input; }

  int64_t taps_before(int64_t position, int64_t limit) const {
    const int64_t distance = std::max<int64_t>(0, limit - source(position, 0));
    return std::min(taps, dilation == 1 ? distance : ceil_div(distance, dilation));
  }
};

struct Window {
  explicit Window(const Step& step)
      : batch(step.output.shape[0]),
        channels(step.operands[0].shape[1]),
        filters(step.output.shape[1]),
        groups(step.attributes.groups),
        input_pitch(step.operands[0].strides[3]),
        output_pitch(step.output.strides[3]),
        y(axis(step, 0)),
        x(axis(step, 1)) {}
  // A matrix product, as a 1 x 1 convolution over one line of pixels.
  Window(int64_t rows, int64_t depth, int64_t columns)
      : batch(1), channels(depth), filters(columns), groups(1), y{1, 1, 1, 1, 1, 0}, x{rows, rows,
                                                                                       1,    1,
                                                                                       1,    0} {}

  int64_t pixels() const { return batch * y.output * x.output; }
  int64_t taps() const { return y.taps * x.taps; }

  // Calls `visit(row tap, column tap, input pixel)` for an output pixel's taps inside the input.
  template <class Visit>
  void for_each_tap(int64_t pixel, const Visit& visit) const {
    const int64_t column = pixel % x.output;
    const int64_t row = pixel / x.output % y.output;
    const int64_t image = pixel / x.output / y.output;
    const int64_t first = x.first_tap(column);
    const int64_t end = x.end_tap(column);
    for (int64_t i = y.first_tap(row), end_row = y.end_tap(row); i < end_row; ++i) {
      const int64_t line = (image * y.input + y.source(row, i)) * x.input;
      for (int64_t j = first; j < end; ++j) visit(i, j, line + x.source(column, j));
    }
  }

  int64_t batch;
  int64_t channels;
  int64_t filters;
  int64_t groups;
  // From one pixel to the next. Only a dense convolution's may be more than the channels.
  int64_t input_pitch;
  int64_t output_pitch;
  WindowAxis y;
  WindowAxis x;

 private:
  static WindowAxis axis(const Step& step, size_t index) {
    const FixedAttributes& given = step.attributes;
    return {step.operands[0].shape[2 + index],
            step.output.shape[2 + index],
            is_convolution(*step.op) ? step.operands[1].shape[2 + index] : given.window[index],
            given.steps[index],
            given.dilations[index],
            given.pad_before[index]};
  }
};

}  // namespace dmlx::cpu
