#include "backends/vulkan/lowering/streamed_product.h"

#include <algorithm>

#include "plan/layout.h"

namespace dmlx::vulkan {
namespace {

std::optional<WeightLines> lines_to_reorder(const Builder& builder, const Product& product) {
  const SymbolicView& b = product.b;
  if (!product.may_reorder || !builder.is_weights(b) || !is_always_packed(b)) return {};
  const Windows windows = product.pixels();
  const WeightLines lines{.offset = b.offset.fixed(),
                          .batches = product.batches().fixed(),
                          .columns = product.columns().fixed(),
                          .height = windows.height.fixed(),
                          .width = windows.width.fixed(),
                          .channels = product.a.shape.back().fixed()};
  if (lines.batches * lines.padded_elements() > kMostElements) return {};
  return lines;
}

// Loading a whole slab ahead makes the driver move registers between slabs, and wait for their
// loads to do so. Only the smallest tiles, with no other work to hide a load behind, gain by it.
int64_t steps_ahead(const Tiling& tiling, int64_t depth) {
  constexpr int64_t kSmallestWarpTile = 16 * kStreamedRun;
  const bool is_smallest = tiling.m * tiling.n <= kSmallestWarpTile * tiling.grid_m * tiling.grid_n;
  if (is_smallest || depth <= tiling.k) return tiling.ahead;
  return std::min(tiling.ahead, tiling.k / tiling.grid_k / kStreamedRun - 1);
}

// The formula's terms for two rounds wait in registers, so one with many takes shorter rounds.
int64_t runs_per_round(const Tiling& tiling, const SymbolicStep& step) {
  constexpr int64_t kMostTerms = 32;
  int64_t runs = tiling.batch;
  while (tiling.batch % runs != 0 || runs * std::ssize(step.loads) > kMostTerms) --runs;
  return runs;
}

}  // namespace

std::optional<StreamedProduct> StreamedProduct::of(const Builder& builder, const Product& product) {
  const Windows windows = product.pixels();
  const Sizes depths = {product.a.shape.back(), windows.height * windows.width};
  if (builder.capabilities().fragment_layout == FragmentLayout::Unknown ||
      product.b.dtype != DType::Float16 || !is_fixed(depths) || product.a_run() < kWidestRun ||
      product.b_run() < (product.b_lies_along_n() ? 4 : kWidestRun)) {
    return {};
  }
  // Each tap would fill half a step at most, where the other kernels run on from tap to tap.
  if (depths[0].fixed() <= kStreamedRun / 2 && depths[1].fixed() > 1) return {};
  // Transposing b in registers pays while the start and the stores are much of a product's time.
  constexpr int64_t kResultsPerCore = int64_t{128} * 128;
  const int64_t results = hint(product.batches() * product.rows() * product.columns());
  if (product.b_lies_along_n() && results > kResultsPerCore * builder.capabilities().cores)
    return {};
  return {{product, lines_to_reorder(builder, product)}};
}

Size StreamedProduct::depth() const {
  const Size& channels = product.a.shape.back();
  return product.b.shape.back() / channels * round_up(channels, kStreamedRun);
}

void StreamedProduct::describe(ProductSize& size) const {
  const Windows windows = product.pixels();
  size.streams = true;
  size.b_in_fragments = lines.has_value();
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

void StreamedProduct::declare(const Builder& builder, const SymbolicStep& step,
                              const Tiling& tiling, Kernel& kernel) const {
  use_fragment_layout(builder, kernel, tiling.shared_bytes);
  const Box box = tiling.box.value_or(Box{});
  kernel.shader.set({{"WARPS_M", tiling.grid_m},
                     {"WARPS_N", tiling.grid_n},
                     {"WARPS_K", tiling.grid_k},
                     {"WARP_STEPS", tiling.k / tiling.grid_k / kStreamedRun},
                     {"AHEAD", steps_ahead(tiling, depth().fixed())},
                     {"BUFFERS", tiling.buffers},
                     {"BATCH", runs_per_round(tiling, step)},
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
  kernel.shader.add_files({"cells", "fragment_layout"});
}

}  // namespace dmlx::vulkan
