// Convolution and pooling.
#include "backends/vulkan/lowering/product.h"
#include "plan/layout.h"

namespace dmlx::vulkan {
namespace {

constexpr int64_t kMostUnrolledTaps = 49;

// Formulas count positions in the order of memory.
void put_channels_last(SymbolicStep& step) {
  const Order order = channels_last();
  step.operands[0] = transposed(step.operands[0], order);
  step.output = transposed(step.output, order);
  for (SymbolicView& load : step.loads) load = transposed(load, order);
}

Windows windows_of(const SymbolicStep& step) {
  const Sizes& x = step.operands[0].shape;
  const Attributes& attributes = step.attributes;
  const bool is_weighted = step.op == Op::Conv2d;
  return {.in_height = x[1],
          .in_width = x[2],
          .out_height = step.output.shape[1],
          .out_width = step.output.shape[2],
          .height = is_weighted ? step.operands[1].shape[2] : attributes.window[0],
          .width = is_weighted ? step.operands[1].shape[3] : attributes.window[1],
          .steps = attributes.steps,
          .dilations = attributes.dilations,
          .pad = attributes.pad_before};
}

// Whether each output pixel reads the input pixel in its own place, and no other.
bool is_pointwise(const Windows& windows) {
  return identical(windows.height, 1) && identical(windows.width, 1) &&
         windows.steps == Shape{1, 1} && identical(windows.pad[0], 0) &&
         identical(windows.pad[1], 0) && identical(windows.in_height, windows.out_height) &&
         identical(windows.in_width, windows.out_width);
}

void lower_dense(Builder& builder, SymbolicStep step, const Windows& windows) {
  const SymbolicView x = step.operands[0];
  const SymbolicView weights = transposed(step.operands[1], {0, 2, 3, 1});
  const int64_t groups = step.attributes.groups;
  const Size channels = weights.shape[3];
  const Size filters = weights.shape[0] / groups;
  const Size pixels = element_count(leading_axes(step.output, 1).shape);
  const SymbolicView rows = builder.as_rows(weights, 3, kWidestRun);
  const Size pitch = rows.strides[0];
  step.operands[1] = rows;
  lower_product(builder, step,
                {.a = {x.storage,
                       x.dtype,
                       {groups, pixels, channels},
                       {channels, groups * channels, 1},
                       x.offset},
                 .b = {rows.storage,
                       x.dtype,
                       {groups, filters, rows.shape[1]},
                       {filters * pitch, pitch, 1},
                       rows.offset},
                 .is_padded = builder.is_weights(weights),
                 .windows = is_pointwise(windows) ? std::nullopt : std::optional(windows),
                 .is_grouped = true});
}

// What lies outside the image, as Slang.
std::string padding(Op op, DType dtype) {
  if (op != Op::MaxPool2d || !(is_float(dtype) || is_signed_integer(dtype))) return "Value(0)";
  if (is_float(dtype)) return "Value(-1.0 / 0.0)";
  return text("(Value(-1) << {})", 8 * item_size(dtype) - 1);
}

// The neighbouring outputs that one thread can make from shared columns.
int64_t most_pixels(const Windows& windows) {
  if (windows.dilations[1] > 1 || windows.steps[1] >= windows.width.fixed()) return 1;
  return windows.steps[1] == 1 ? 4 : 2;
}

// As many as leave enough threads. Sizes that vary get all or one, to spare a pipeline.
Size pixels_per_thread(Builder& builder, int64_t most, const Size& runs, const Size& width) {
  if (most == 1) return 1;
  const int64_t ratio = is_fixed(Sizes{runs, width}) ? 2 : most;
  const int64_t threads = builder.resident_threads();
  return builder.decide_later(
      text("pixels up to {}", most), {runs, width}, [=](const Shape& sizes) {
        int64_t pixels = most;
        while (pixels > 1 && (sizes[0] / pixels < threads || pixels > sizes[1])) pixels /= ratio;
        return pixels;
      });
}

// Each output channel reads one input channel.
void lower_channelwise(Builder& builder, SymbolicStep step, const Windows& windows) {
  const Op op = step.op.value();
  const SymbolicView x = step.operands[0];
  const Size channels = step.output.shape[3];
  Size multiplier = 1;
  if (op == Op::Conv2d) {
    multiplier = channels / step.attributes.groups;
    const SymbolicView taps = transposed(step.operands[1], {1, 2, 3, 0});
    step.operands[1] = builder.as_rows(taps, 1, lanes_for(channels));
  }
  const int64_t lanes = identical(multiplier, 1) && divides(4, x.offset) ? lanes_for(channels) : 1;
  const Size runs_down = step.output.shape[0] * windows.out_height * (channels / lanes);
  const Size taps = windows.height * windows.width;
  const bool unrolls = taps.is_fixed() && taps.fixed() <= kMostUnrolledTaps;
  const int64_t most = unrolls ? most_pixels(windows) : 1;
  const Size choice =
      pixels_per_thread(builder, most, runs_down * windows.out_width, windows.out_width);
  builder.for_each_option(choice, Shape{1, most}, [&](int64_t pixels) {
    const Size count = runs_down * ceil_div(windows.out_width, pixels);
    Kernel kernel = builder.kernel_over(text("window by {}", pixels), x.dtype, count);
    kernel.shader.define("WEIGHTED", op == Op::Conv2d);
    kernel.shader.define("AVERAGES", op == Op::AveragePool2d);
    kernel.shader.define("UNROLLS", unrolls);
    kernel.shader.define("PADDING", padding(op, x.dtype));
    kernel.shader.set({{"CHANNELS", channels}, {"MULTIPLIER", multiplier}, {"PIXELS", pixels}});
    windows.declare(kernel.shader);
    kernel.shader.add_files({"window"});
    builder.add_with_formula(step, std::move(kernel), lanes);
  });
}

}  // namespace

void lower_window(Builder& builder, SymbolicStep step) {
  put_channels_last(step);
  const Windows windows = windows_of(step);
  const bool is_depthwise = step.op == Op::Conv2d && step.attributes.groups > 1 &&
                            identical(step.operands[1].shape[1], 1);
  if (step.op == Op::Conv2d && !is_depthwise) return lower_dense(builder, std::move(step), windows);
  lower_channelwise(builder, std::move(step), windows);
}

}  // namespace dmlx::vulkan
