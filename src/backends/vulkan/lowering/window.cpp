// Convolution and pooling.
#include "backends/vulkan/lowering/product.h"
#include "plan/layout.h"

namespace dmlx::vulkan {
namespace {

constexpr int64_t kMostUnrolledTaps = 49;

// Formulas count positions in the order of memory.
void put_channels_last(Step& step) {
  const Order order = channels_last();
  step.operands[0] = transposed(step.operands[0], order);
  step.output = transposed(step.output, order);
  for (View& load : step.loads) load = transposed(load, order);
}

Windows windows_of(const Step& step) {
  const Shape& x = step.operands[0].shape;
  const FixedAttributes& attributes = step.attributes;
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
  return windows.height == 1 && windows.width == 1 && windows.steps == Shape{1, 1} &&
         windows.pad == Shape{0, 0} && windows.in_height == windows.out_height &&
         windows.in_width == windows.out_width;
}

void lower_dense(Builder& builder, Step step, const Windows& windows) {
  const View x = step.operands[0];
  const int64_t groups = step.attributes.groups;
  const int64_t channels = x.shape[3] / groups;
  const int64_t filters = step.output.shape[3] / groups;
  const int64_t pixels = element_count(step.output.shape) / step.output.shape[3];
  const int64_t depth = windows.height * windows.width * channels;
  const View rows = builder.as_rows(transposed(step.operands[1], {0, 2, 3, 1}), depth, kWidestRun);
  const int64_t pitch = rows.strides[0];
  step.operands[1] = rows;
  lower_product(
      builder, std::move(step),
      {.a = {x.storage, x.dtype, {groups, pixels, channels}, {channels, x.shape[3], 1}, x.offset},
       .b = {rows.storage,
             x.dtype,
             {groups, filters, depth},
             {filters * pitch, pitch, 1},
             rows.offset},
       .windows = is_pointwise(windows) ? Windows{} : windows,
       .is_grouped = true});
}

// What lies outside the image, as Slang.
std::string padding(Op op, DType dtype) {
  if (op != Op::MaxPool2d || !(is_float(dtype) || is_signed_integer(dtype))) return "Value(0)";
  if (is_float(dtype)) return "Value(-1.0 / 0.0)";
  return text("(Value(-1) << {})", 8 * item_size(dtype) - 1);
}

// Neighbouring outputs for one thread, while there are threads to spare.
int64_t pixels_per_thread(const Builder& builder, const Windows& windows, int64_t runs) {
  if (windows.dilations[1] > 1 || windows.steps[1] >= windows.width) return 1;
  int64_t pixels = windows.steps[1] == 1 ? 4 : 2;
  while (pixels > 1 && (runs / pixels < builder.resident_threads() || pixels > windows.out_width)) {
    pixels /= 2;
  }
  return pixels;
}

// Each output channel reads one input channel.
void lower_channelwise(Builder& builder, Step step, const Windows& windows) {
  const Op op = step.op.value();
  const View x = step.operands[0];
  const int64_t channels = step.output.shape[3];
  if (op == Op::Conv2d) {
    const View taps = transposed(step.operands[1], {1, 2, 3, 0});
    step.operands[1] = builder.as_rows(taps, channels, lanes_for(channels));
  }
  const int64_t lanes = channels == x.shape[3] && x.offset % 4 == 0 ? lanes_for(channels) : 1;
  const int64_t runs = element_count(step.output.shape) / lanes;
  const bool unrolls = windows.height * windows.width <= kMostUnrolledTaps;
  const int64_t pixels = unrolls ? pixels_per_thread(builder, windows, runs) : 1;
  const int64_t count = runs / windows.out_width * ceil_div(windows.out_width, pixels);
  Kernel kernel = builder.kernel_over(text("window by {}", pixels), x.dtype, count);
  kernel.shader.define("WEIGHTED", op == Op::Conv2d);
  kernel.shader.define("AVERAGES", op == Op::AveragePool2d);
  kernel.shader.define("UNROLLS", unrolls);
  kernel.shader.define("PADDING", padding(op, x.dtype));
  kernel.shader.set(
      {{"CHANNELS", channels}, {"MULTIPLIER", channels / x.shape[3]}, {"PIXELS", pixels}});
  windows.declare(kernel.shader);
  kernel.shader.add_files({"window"});
  builder.add_with_formula(step, std::move(kernel), lanes);
}

}  // namespace

void lower_window(Builder& builder, Step step) {
  put_channels_last(step);
  const Windows windows = windows_of(step);
  const int64_t channels = step.operands[0].shape[3];
  const bool is_depthwise = channels > 1 && step.attributes.groups == channels;
  if (step.op == Op::Conv2d && !is_depthwise) return lower_dense(builder, std::move(step), windows);
  lower_channelwise(builder, std::move(step), windows);
}

}  // namespace dmlx::vulkan
