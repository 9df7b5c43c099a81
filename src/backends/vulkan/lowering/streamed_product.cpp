#include "backends/vulkan/lowering/streamed_product.h"

#include <algorithm>

#include "plan/layout.h"

namespace dmlx::vulkan {
namespace {

// Whether a row of the window is one short run of memory, as in a network's first layer.
bool has_narrow_rows(const Product& product) {
  if (!product.windows || product.windows->dilations[1] != 1) return false;
  const Size& channels = product.a.shape.back();
  return identical(product.a.strides[1], channels) &&
         (product.windows->width * channels).fixed() <= kStreamedRun;
}

std::optional<WeightLines> lines_to_reorder(const Builder& builder, const Product& product) {
  if (!product.may_reorder || !product.is_padded || !builder.is_weights(product.b)) return {};
  SymbolicView padded = product.b;
  padded.shape.back() = round_up(padded.shape.back(), kWidestRun);
  const Windows windows = product.windows.value_or(Windows{});
  const WeightLines lines{.offset = padded.offset.fixed(),
                          .batches = product.batches().fixed(),
                          .columns = product.columns().fixed(),
                          .pitch = padded.shape.back().fixed(),
                          .height = windows.height.fixed(),
                          .width = windows.width.fixed(),
                          .channels = product.a.shape.back().fixed()};
  const bool fits = lines.batches * lines.padded_elements() <= kMostElements;
  return is_always_packed(padded) && fits ? std::optional(lines) : std::nullopt;
}

}  // namespace

std::optional<StreamedProduct> StreamedProduct::of(const Builder& builder, const Product& product) {
  const Windows windows = product.windows.value_or(Windows{});
  if (builder.capabilities().fragment_layout == FragmentLayout::Unknown ||
      product.b.dtype != DType::Float16 ||
      !is_fixed(Sizes{product.a.shape.back(), windows.height, windows.width})) {
    return {};
  }
  if (product.a_run() == kWidestRun) {
    if (product.b_run() < (product.b_lies_along_n() ? 4 : kWidestRun)) return {};
    return {{product, false, lines_to_reorder(builder, product)}};
  }
  if (!has_narrow_rows(product)) return {};
  Product merged = product;
  merged.a.shape.back() *= windows.width;
  merged.windows.emplace(windows).width = 1;
  const std::optional<WeightLines> lines = lines_to_reorder(builder, merged);
  if (!lines) return {};
  return {{merged, true, lines}};
}

Size StreamedProduct::depth() const {
  const Size& channels = product.a.shape.back();
  return product.b.shape.back() / channels * round_up(channels, kStreamedRun);
}

void StreamedProduct::describe(ProductSize& size) const {
  const Windows windows = product.windows.value_or(Windows{});
  size.streams = true;
  size.b_in_fragments = lines.has_value();
  size.is_narrow = is_narrow;
  size.down = {windows.height.fixed(), windows.steps[0], windows.dilations[0]};
  size.across = {windows.width.fixed(), windows.steps[1], windows.dilations[1]};
}

Product StreamedProduct::place_weights(Builder& builder, SymbolicStep& step) const {
  Product placed = product;
  if (!lines) return placed;
  step.operands[1] = builder.add_weights(in_fragments(builder.weights_of(product.b).first, *lines));
  const Sizes strides = packed_strides(leading_axes(product.b, 2).shape);
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    placed.b.strides[axis] = strides[axis] * lines->padded_elements();
  }
  return placed;
}

void StreamedProduct::declare(const Builder& builder, Kernel& kernel, const Tiling& tiling) const {
  use_fragment_layout(builder, kernel, tiling.shared_bytes);
  const Box box = tiling.box.value_or(Box{});
  kernel.shader.define("STAGED", tiling.buffers > 0);
  kernel.shader.set({{"WARPS_M", tiling.grid_m},
                     {"WARPS_N", tiling.grid_n},
                     {"WARPS_K", tiling.grid_k},
                     {"WARP_STEPS", tiling.k / tiling.grid_k / kStreamedRun},
                     {"AHEAD", tiling.ahead},
                     {"BUFFERS", tiling.buffers},
                     {"BATCH", tiling.batch},
                     {"NARROW", is_narrow},
                     {"B_IN_FRAGMENTS", lines.has_value()},
                     {"ROW_TILES", product.row_tiles(tiling)},
                     {"OVERLAPS", at_most(tiling.m, product.rows()).proven().value_or(false)},
                     {"IMAGES", tiling.box ? product.pixels().images : 1},
                     {"BOXED", tiling.box.has_value()},
                     {"BOX_IMAGES", box.images},
                     {"BOX_H", box.height},
                     {"BOX_W", box.width}});
  kernel.shader.add_files({"product_streamed"});
}

void use_fragment_layout(const Builder& builder, Kernel& kernel, int64_t shared_bytes) {
  constexpr int64_t kEmulationCells = 1024;  // two for each thread of the largest group
  const bool emulates = builder.capabilities().fragment_layout == FragmentLayout::Emulated;
  if (!emulates) builder.use_subgroups(kernel);
  kernel.shader.define("EMULATES", emulates);
  kernel.shader.set("CELLS", std::max<int64_t>(shared_bytes / 16, emulates ? kEmulationCells : 1));
  kernel.shader.add_files({"fragment_layout"});
}

}  // namespace dmlx::vulkan
