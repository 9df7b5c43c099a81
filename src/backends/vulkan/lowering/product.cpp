#include "backends/vulkan/lowering/product.h"

#include "backends/vulkan/lowering/formula.h"
#include "backends/vulkan/lowering/tiling.h"
#include "plan/layout.h"

namespace dmlx::vulkan {
namespace {

int64_t rows_of(const View& matrix) { return matrix.shape[matrix.shape.size() - 2]; }
int64_t row_stride(const View& matrix) { return matrix.strides[matrix.shape.size() - 2]; }

View swapped(const View& matrix) { return transposed(matrix, swap_last_two(matrix.shape.size())); }

View batch_axes(const View& matrix) { return leading_axes(matrix, 2); }

// The elements that one access can fetch along the last axis: 8, 4, or 0 for one at a time.
int64_t run_width(const View& view) {
  if (is_aligned(view, kWidestRun)) return kWidestRun;
  return is_aligned(view, 4) ? 4 : 0;
}

// Weights lie with K innermost for every kernel, so that all batch sizes share one copy.
View packed_weights(Builder& builder, const View& b) {
  View distinct = b;
  for (size_t axis = 0; axis + 2 < b.shape.size(); ++axis) {
    if (b.strides[axis] == 0) distinct.shape[axis] = 1;
  }
  const View rows = builder.as_rows(distinct, b.shape.back(), kWidestRun);
  distinct.shape.back() = rows.strides[0];
  Strides strides = packed_strides(distinct.shape);
  for (size_t axis = 0; axis + 2 < b.shape.size(); ++axis) {
    if (b.strides[axis] == 0) strides[axis] = 0;
  }
  return {rows.storage, b.dtype, b.shape, strides, rows.offset};
}

void declare_operands(Shader& shader, const Builder& builder, const Product& product,
                      const ProductSize& size) {
  View b_runs = size.b_along_n ? swapped(product.b) : product.b;
  // Packed weights have zeros after each row.
  if (builder.is_constant(product.b)) b_runs.shape.back() = round_up(size.k, kWidestRun);
  shader.set({{"N", size.n},
              {"K", size.k},
              {"BATCHES", size.batches},
              {"GROUPED", product.is_grouped},
              {"A_ROW", row_stride(product.a)},
              {"A_K", product.a.strides.back()},
              {"A_ALIGNED", run_width(product.a)},
              {"B_COLUMN", row_stride(product.b)},
              {"B_K", product.b.strides.back()},
              {"B_ALONG_N", size.b_along_n},
              {"B_ALIGNED", run_width(b_runs)},
              {"WINDOWED", product.windows != Windows{}},
              {"GROUP_CHANNELS", product.a.shape.back()}});
  product.windows.declare(shader);
  add_offset_function(shader, "batch_offsets", {batch_axes(product.a), batch_axes(product.b)});
}

void declare_kernel(const Builder& builder, Kernel& kernel, const Tiling& tiling) {
  Shader& shader = kernel.shader;
  if (tiling.kernel == ProductKernel::Registers) {
    shader.set("THREADS_N", tiling.grid_n);
    shader.add_files({"product", "product_registers"});
  } else if (tiling.kernel == ProductKernel::Vector) {
    builder.use_subgroups(kernel);
    shader.set("TEAM", tiling.grid_k);
    shader.add_files({"product", "team", "product_vector"});
  } else {
    use_fragments(builder, kernel, tiling.shared_bytes);
    shader.set({{"SUBGROUPS_M", tiling.grid_m},
                {"SUBGROUPS_N", tiling.grid_n},
                {"SUBGROUPS_K", tiling.grid_k}});
    shader.add_files({"product", "product_cooperative"});
  }
}

}  // namespace

void Windows::declare(Shader& shader) const {
  shader.set({{"IN_H", in_height},
              {"IN_W", in_width},
              {"OUT_H", out_height},
              {"OUT_W", out_width},
              {"WINDOW_H", height},
              {"WINDOW_W", width},
              {"STEP_H", steps[0]},
              {"STEP_W", steps[1]},
              {"DILATION_H", dilations[0]},
              {"DILATION_W", dilations[1]},
              {"PAD_H", pad[0]},
              {"PAD_W", pad[1]}});
}

void use_fragments(const Builder& builder, Kernel& kernel, int64_t shared_bytes) {
  const Fragment fragment = builder.capabilities().fragment.value();
  builder.use_subgroups(kernel);
  kernel.shader.define("FRAGMENT_M", fragment.m);
  kernel.shader.define("FRAGMENT_N", fragment.n);
  kernel.shader.define("FRAGMENT_K", fragment.k);
  kernel.shader.set("CELLS", shared_bytes / 16);
  kernel.shader.add_files({"fragments"});
}

void lower_product(Builder& builder, Step step, const Product& product) {
  const View& b = product.b;
  const ProductSize size{.dtype = b.dtype,
                         .batches = element_count(batch_axes(b).shape),
                         .m = rows_of(product.a),
                         .n = rows_of(b),
                         .k = b.shape.back(),
                         .b_along_n = b.strides.back() != 1 && row_stride(b) == 1};
  const std::vector<Tiling> tilings = rank_tilings(size, builder.capabilities());
  const Tiling& tiling = tilings[builder.choose(tilings.size())];

  Kernel kernel = builder.kernel(to_text(tiling), size.dtype, tiling.threads);
  kernel.count = size.m;
  kernel.groups =
      size.batches * ceil_div(size.m, tiling.m) * ceil_div(size.n, tiling.n) * tiling.splits;
  declare_operands(kernel.shader, builder, product, size);
  kernel.shader.set({{"TILE_M", tiling.m},
                     {"TILE_N", tiling.n},
                     {"TILE_K", tiling.k},
                     {"SPLITS", tiling.splits},
                     {"SPLIT_K", round_up(ceil_div(size.k, tiling.splits), tiling.k)}});
  declare_kernel(builder, kernel, tiling);
  const int64_t lanes = tiling.kernel == ProductKernel::Vector ? 1 : lanes_for(size.n);
  if (tiling.splits == 1)
    return builder.add_with_formula(step, std::move(kernel), lanes, Positions::Rows);

  const int64_t results = element_count(step.output.shape);
  const int64_t width = step.output.shape.back();
  const View partial =
      builder.scratch(accumulator_type(size.dtype), {tiling.splits * results / width, width});
  builder.add_with_formula({.op = step.op, .operands = step.operands, .output = partial},
                           std::move(kernel), lanes, Positions::Rows);
  step.op = Op::ReduceSum;
  step.operands = {{partial.storage, partial.dtype, {1, tiling.splits, results}, {0, results, 1}}};
  lower_reduction(builder, step);
}

void lower_matmul(Builder& builder, Step step) {
  Product product{.a = step.operands[0], .b = swapped(step.operands[1])};
  if (builder.is_constant(product.b)) product.b = packed_weights(builder, product.b);
  step.operands[1] = swapped(product.b);
  lower_product(builder, std::move(step), product);
}

}  // namespace dmlx::vulkan
