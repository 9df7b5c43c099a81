// Convolution and pooling.
#include "backends/vulkan/lowering/product.h"
#include "plan/layout.h"

namespace dmlx::vulkan {
namespace {

constexpr int64_t kMostUnrolledTaps = 49;
constexpr int64_t kMostTapsAtOnce = 25;  // more loads under way would not fit in registers
constexpr int64_t kLargestSmallGroup = 8;
constexpr int64_t kRunsToShareRows = 32;  // in a work group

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
  return {.images = x[0],
          .in_height = x[1],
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
  lower_product(
      builder, step,
      {.a = {x.storage, x.dtype, {groups, pixels, channels}, {channels, x.strides[2], 1}, x.offset},
       .b = {rows.storage,
             x.dtype,
             {groups, filters, rows.shape[1]},
             {filters * pitch, pitch, 1},
             rows.offset},
       .is_padded = builder.is_weights(weights),
       .windows = is_pointwise(windows) ? std::nullopt : std::optional(windows),
       .is_grouped = true,
       .may_reorder = true});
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

// Whether each row of a window gets a thread: where a tall one meets an image that is too small to
// fill the device.
bool shares_rows(const Builder& builder, const SymbolicStep& step, const Windows& windows,
                 const Size& runs, int64_t depth) {
  // The rows' totals of 64-bit elements would not fit in every device's shared memory.
  if (item_size(step.operands[0].dtype) > 4 || !is_fixed(Sizes{windows.height, runs})) return false;
  const int64_t rows = windows.height.fixed();
  const Size loads = windows.height * windows.width * depth;
  return rows > 1 && rows * kRunsToShareRows <= kThreads && loads.fixed() >= kMostTapsAtOnce &&
         runs.fixed() < 2 * builder.resident_threads();
}

// Each output channel reads one input channel, or a few.
void lower_direct(Builder& builder, const SymbolicStep& given, const Windows& windows) {
  SymbolicStep step = given;
  const Op op = step.op.value();
  const SymbolicView& x = given.operands[0];
  const Size channels = step.output.shape[3];
  Size multiplier = 1;
  int64_t depth = 1;
  if (op == Op::Conv2d) {
    multiplier = channels / step.attributes.groups;
    depth = step.operands[1].shape[1].fixed();
    const SymbolicView taps = transposed(step.operands[1], {2, 3, 1, 0});
    step.operands[1] = builder.as_rows(taps, 1, lanes_for(channels));
  }
  const bool has_runs = (identical(multiplier, 1) || depth > 1) && divides(4, x.offset);
  const int64_t lanes = has_runs ? lanes_for(channels) : 1;
  const Size runs_down = step.output.shape[0] * windows.out_height * (channels / lanes);
  const Size runs = runs_down * windows.out_width;
  const Size taps = windows.height * windows.width;
  const bool unrolls = taps.is_fixed() && taps.fixed() <= kMostUnrolledTaps;
  const bool is_shared = unrolls && shares_rows(builder, given, windows, runs, depth);
  const int64_t most = unrolls ? most_pixels(windows) : 1;
  const Size choice = is_shared ? std::min(most, windows.height.fixed())
                                : pixels_per_thread(builder, most, runs, windows.out_width);
  builder.for_each_option(choice, Shape{1, most}, [&](int64_t pixels) {
    const Size count = runs_down * ceil_div(windows.out_width, pixels);
    Kernel kernel = builder.kernel_over(text("window by {}", pixels), x.dtype, count);
    if (is_shared) {
      kernel = builder.kernel(text("window rows by {}", pixels), x.dtype,
                              kRunsToShareRows * windows.height.fixed());
      kernel.count = count;
      kernel.groups = ceil_div(count, kRunsToShareRows);
    }
    const bool is_small = unrolls && taps.fixed() * std::min<int64_t>(depth, 4) <= kMostTapsAtOnce;
    kernel.shader.define("WEIGHTED", op == Op::Conv2d);
    kernel.shader.define("AVERAGES", op == Op::AveragePool2d);
    kernel.shader.define("UNROLLS", unrolls);
    kernel.shader.define("SHARES_ROWS", is_shared);
    kernel.shader.define("PADDING", padding(op, x.dtype));
    kernel.shader.set({{"CHANNELS", channels},
                       {"PITCH", x.strides[2]},
                       {"MULTIPLIER", multiplier},
                       {"DEPTH", depth},
                       {"PIXELS", pixels},
                       {"ROWS_AT_ONCE", is_small ? windows.height : 1}});
    windows.declare(kernel.shader);
    kernel.shader.add_files({"window"});
    builder.add_with_formula(step, std::move(kernel), lanes);
  });
}

// Whether a product's smallest tile would be mostly empty.
bool has_small_groups(const SymbolicStep& step) {
  const Sizes& weights = step.operands[1].shape;
  if (step.attributes.groups == 1) return false;
  if (identical(weights[1], 1)) return true;
  const Size filters = weights[0] / step.attributes.groups;
  return is_fixed(weights) && weights[1].fixed() <= kLargestSmallGroup &&
         filters.fixed() <= kLargestSmallGroup &&
         weights[2].fixed() * weights[3].fixed() <= kMostUnrolledTaps && divides(4, weights[1]) &&
         divides(4, filters) && divides(4, step.operands[0].offset);
}

}  // namespace

void lower_window(Builder& builder, SymbolicStep step) {
  put_channels_last(step);
  const Windows windows = windows_of(step);
  if (step.op != Op::Conv2d || has_small_groups(step)) return lower_direct(builder, step, windows);
  lower_dense(builder, std::move(step), windows);
}

}  // namespace dmlx::vulkan
