#include "backends/vulkan/lowering/integer_product.h"

#include <algorithm>
#include <cstring>

#include "backends/vulkan/lowering/product.h"
#include "plan/layout.h"

namespace dmlx::vulkan {
namespace {

constexpr int64_t kSmallTile = 32;
constexpr int64_t kLargeTile = 64;
constexpr int64_t kShallowSlab = 32;  // as deep as the deepest fragment

// A signed byte's value, or an unsigned one's less 128.
int32_t as_signed(const ConstBytes& bytes, const View& view, int64_t offset) {
  const auto byte = static_cast<int32_t>(bytes.get()[view.offset + offset]);
  return (view.dtype == DType::Int8 ? byte ^ 0x80 : byte) - 128;
}

// Weights [filters, height, width, channels], and a zero point for each filter.
struct Filters {
  ConstantPtr weights;
  View view;
  std::vector<int32_t> zeros;  // as signed bytes
  Fingerprint key;

  int64_t count() const { return view.shape[0]; }
  int64_t taps() const { return view.shape[1] * view.shape[2]; }
  int64_t channels() const { return view.shape[3]; }

  // Calls `visit` with each weight's filter, tap, channel and signed value.
  template <class Visit>
  void for_each(const Visit& visit) const {
    const ConstBytes bytes = weights->load();
    for (int64_t filter = 0; filter < count(); ++filter) {
      for (int64_t tap = 0; tap < taps(); ++tap) {
        const int64_t first = filter * view.strides[0] + tap / view.shape[2] * view.strides[1] +
                              tap % view.shape[2] * view.strides[2];
        for (int64_t channel = 0; channel < channels(); ++channel) {
          visit(filter, tap, channel, as_signed(bytes, view, first + channel * view.strides[3]));
        }
      }
    }
  }
};

Filters filters_of(const Builder& builder, const SymbolicView& weights, const SymbolicView& zeros) {
  const auto [constant, view] = builder.weights_of(weights);
  const auto [zero_constant, zero_view] = builder.weights_of(zeros);
  Filters filters{
      constant,
      view,
      {},
      view_fingerprint(*constant, view).with(view_fingerprint(*zero_constant, zero_view))};
  const ConstBytes bytes = zero_constant->load();
  for (int64_t filter = 0; filter < filters.count(); ++filter) {
    filters.zeros.push_back(as_signed(bytes, zero_view, filter * zero_view.strides[0]));
  }
  return filters;
}

// `fill` writes over zeros.
SymbolicView add_packed(Builder& builder, int64_t bytes, const Fingerprint& key,
                        std::function<void(std::byte*)> fill) {
  auto load = [bytes, fill = std::move(fill)]() -> ConstBytes {
    const Bytes packed = allocate_bytes(bytes);
    std::memset(packed.get(), 0, bytes);
    fill(packed.get());
    return packed;
  };
  return builder.add_weights(std::make_shared<Constant>(bytes, key, std::move(load)));
}

// A product or convolution, with x as [images, height, width, channels].
struct Convolution {
  SymbolicView x;
  Filters filters;
  Windows windows;
  int64_t groups;

  void declare(Shader& shader) const {
    windows.declare(shader);
    const auto stride = [&](size_t axis) {
      return identical(x.shape[axis], 1) ? 0 : x.strides[axis];
    };
    shader.set({{"A_IMAGE", stride(0)}, {"A_LINE", stride(1)}, {"A_PIXEL", stride(2)}});
  }

  // Whether runs of this many of a group's channels are aligned.
  bool has_runs_of(int64_t width) const {
    return filters.channels() % width == 0 && is_aligned(x, width);
  }
};

Size pixels_of(const SymbolicStep& step) {
  return element_count(leading_axes(step.output, 1).shape);
}

Convolution of_matrices(const Builder& builder, const SymbolicStep& step) {
  const SymbolicView& a = step.operands[0];
  SymbolicView b = step.operands[1];
  const Size depth = b.shape[0];
  b.shape = {b.shape[1], 1, 1, depth};
  b.strides = {b.strides[1], 0, 0, b.strides[0]};
  return {{a.storage, a.dtype, {pixels_of(step), 1, 1, depth}, {depth, 0, 0, 1}, a.offset},
          filters_of(builder, b, step.operands[3]),
          {},
          1};
}

// Formulas count positions in the order of memory, so this changes the step too.
Convolution of_images(const Builder& builder, SymbolicStep& step) {
  const Order order = channels_last();
  step.output = transposed(step.output, order);
  for (SymbolicView& load : step.loads) load = transposed(load, order);
  const SymbolicView x = transposed(step.operands[0], order);
  const SymbolicView weights = transposed(step.operands[1], order);
  return {x,
          filters_of(builder, weights, step.operands[3]),
          {.in_height = x.shape[1],
           .in_width = x.shape[2],
           .out_height = step.output.shape[1],
           .out_width = step.output.shape[2],
           .height = weights.shape[1],
           .width = weights.shape[2],
           .steps = step.attributes.steps,
           .dilations = step.attributes.dilations,
           .pad = step.attributes.pad_before},
          step.attributes.groups};
}

void lower_depthwise_bytes(Builder& builder, SymbolicStep step, const Convolution& convolution) {
  const Filters& filters = convolution.filters;
  const int64_t count = filters.count();
  const auto fill = [filters, count](std::byte* packed) {
    filters.for_each([&](int64_t filter, int64_t tap, int64_t, int32_t value) {
      reinterpret_cast<int16_t*>(packed)[tap * count + filter] =
          static_cast<int16_t>(value - filters.zeros[filter]);
    });
  };
  const SymbolicView taps =
      add_packed(builder, 2 * count * filters.taps(), filters.key.with("depthwise"), fill);
  step.operands = {convolution.x, taps, step.operands[2]};
  const int64_t lanes = count == convolution.groups && is_aligned(convolution.x, 4) ? 4 : 1;
  Kernel kernel =
      builder.kernel_over("bytes by channel", DType::Int32, pixels_of(step) * (count / lanes));
  kernel.shader.alias("Byte", element_type(convolution.x.dtype, builder.capabilities()));
  kernel.shader.set({{"N", count}, {"MULTIPLIER", count / convolution.groups}});
  convolution.declare(kernel.shader);
  kernel.shader.add_files({"integer_depthwise"});
  builder.add_with_formula(step, std::move(kernel), lanes, Positions::Rows);
}

// As shaders/integer_product.slang reads them: the rows, and then each one's sum and zero point.
SymbolicView add_filter_rows(Builder& builder, const Filters& filters, int64_t tap_bytes,
                             int64_t depth) {
  const auto fill = [=](std::byte* packed) {
    auto* known = reinterpret_cast<uint32_t*>(packed + filters.count() * depth);
    filters.for_each([&](int64_t filter, int64_t tap, int64_t channel, int32_t value) {
      packed[filter * depth + tap * tap_bytes + channel] = static_cast<std::byte>(value);
      known[2 * filter] += static_cast<uint32_t>(value);
    });
    for (int64_t filter = 0; filter < filters.count(); ++filter) {
      known[2 * filter + 1] = static_cast<uint32_t>(filters.zeros[filter]);
    }
  };
  return add_packed(builder, filters.count() * (depth + 8), filters.key.with("rows of bytes"),
                    fill);
}

Kernel start_tiled(const Builder& builder, int64_t tile) {
  const Capabilities& device = builder.capabilities();
  const std::optional<Fragment>& fragment = device.byte_fragment;
  const std::string_view means = fragment                     ? "matrix units"
                                 : device.integer_dot_product ? "dot products"
                                                              : "plain integers";
  Kernel kernel = builder.kernel(text("bytes {}x{} on {}", tile, tile, means), DType::Int32,
                                 fragment ? 4 * device.subgroup : tile * tile / 16);
  Shader& shader = kernel.shader;
  shader.define("TILE", tile);
  shader.define("HAS_DOT_PRODUCT", device.integer_dot_product);
  shader.define("ON_MATRIX_UNITS", fragment.has_value());
  if (fragment) {
    builder.use_subgroups(kernel);
    shader.define("FRAGMENT_M", fragment->m);
    shader.define("FRAGMENT_N", fragment->n);
    shader.define("FRAGMENT_K", fragment->k);
  }
  return kernel;
}

void lower_dense_bytes(Builder& builder, SymbolicStep step, const Convolution& convolution) {
  const Filters& filters = convolution.filters;
  const int64_t tap_bytes = round_up(filters.channels(), 4);
  const int64_t depth = round_up(filters.taps() * tap_bytes, kShallowSlab);
  const SymbolicView rows = add_filter_rows(builder, filters, tap_bytes, depth);
  const SymbolicView known{
      rows.storage, rows.dtype, {8 * filters.count()}, {1}, filters.count() * depth};
  step.operands = {convolution.x, rows, step.operands[2], known};

  const Size pixels = pixels_of(step);
  const int64_t columns = filters.count() / convolution.groups;
  const int64_t cores = builder.capabilities().cores;
  const auto rule = [cores](const Shape& sizes) {
    const int64_t tiles =
        ceil_div(sizes[0], kLargeTile) * ceil_div(sizes[1], kLargeTile) * sizes[2];
    return std::min(sizes[0], sizes[1]) > kSmallTile && tiles >= cores ? kLargeTile : kSmallTile;
  };
  const Size choice =
      builder.decide_later("tile of bytes", {pixels, columns, convolution.groups}, rule);
  builder.for_each_option(choice, Shape{kSmallTile, kLargeTile}, [&](int64_t tile) {
    Kernel kernel = start_tiled(builder, tile);
    kernel.count = pixels;
    kernel.groups = ceil_div(pixels, tile) * ceil_div(columns, tile) * convolution.groups;
    // A small tile has few threads to hide the wait for each slab.
    int64_t slab = tile == kSmallTile ? 4 * kShallowSlab : 2 * kShallowSlab;
    while (depth % slab != 0) slab /= 2;
    const int64_t run = convolution.has_runs_of(16) ? 16 : convolution.has_runs_of(4) ? 4 : 0;
    const auto is_zero = [](int32_t zero) { return zero == 0; };
    kernel.shader.set({{"TILE_K", slab},
                       {"N", columns},
                       {"LAYERS", convolution.groups},
                       {"CHANNELS", filters.channels()},
                       {"TAP_BYTES", tap_bytes},
                       {"DEPTH", depth},
                       {"A_ALIGNED", run},
                       {"A_SIGNED", convolution.x.dtype == DType::Int8},
                       {"B_HAS_ZEROS", !std::ranges::all_of(filters.zeros, is_zero)}});
    convolution.declare(kernel.shader);
    kernel.shader.add_files({"integer_product"});
    builder.add_with_formula(step, std::move(kernel), lanes_for(columns), Positions::Rows);
  });
}

}  // namespace

void lower_integer_product(Builder& builder, SymbolicStep step) {
  const Convolution convolution =
      step.op == Op::IntegerMatMul ? of_matrices(builder, step) : of_images(builder, step);
  const bool is_depthwise = convolution.groups > 1 && convolution.filters.channels() == 1;
  (is_depthwise ? lower_depthwise_bytes : lower_dense_bytes)(builder, std::move(step), convolution);
}

}  // namespace dmlx::vulkan
