#include "backends/vulkan/lowering/product.h"

#include <numeric>

#include "backends/vulkan/lowering/formula.h"
#include "backends/vulkan/lowering/streamed_product.h"
#include "plan/layout.h"

namespace dmlx::vulkan {
namespace {

Size rows_of(const SymbolicView& matrix) { return matrix.shape[matrix.shape.size() - 2]; }
Size row_stride(const SymbolicView& matrix) { return matrix.strides[matrix.shape.size() - 2]; }

SymbolicView swapped(const SymbolicView& matrix) {
  return transposed(matrix, swap_last_two(matrix.shape.size()));
}

SymbolicView batch_axes(const SymbolicView& matrix) { return leading_axes(matrix, 2); }

int64_t run_width(const SymbolicView& view) {
  if (is_aligned(view, kWidestRun)) return kWidestRun;
  return is_aligned(view, 4) ? 4 : 0;
}

// Weights lie with K innermost, so that the kernels of all batch sizes can share one copy.
void pack_weights(Builder& builder, Product& product) {
  const SymbolicView b = product.b;
  const auto repeats = [&](size_t axis) { return identical(b.strides[axis], 0); };
  SymbolicView distinct = b;
  for (size_t axis = 0; axis + 2 < b.shape.size(); ++axis) {
    if (repeats(axis)) distinct.shape[axis] = 1;
  }
  if (!builder.is_weights(distinct)) return;
  const SymbolicView rows = builder.as_rows(distinct, 1, kWidestRun);
  distinct.shape.back() = rows.strides[0];
  Sizes strides = packed_strides(distinct.shape);
  for (size_t axis = 0; axis + 2 < b.shape.size(); ++axis) {
    if (repeats(axis)) strides[axis] = 0;
  }
  product.b = {rows.storage, b.dtype, b.shape, strides, rows.offset};
  product.is_padded = true;
}

// The sizes that may vary, as `sized` takes them.
Sizes sizes_of(const Product& product) {
  const Windows rows = product.pixels();
  return {product.batches(), rows.images,       rows.out_height,
          rows.out_width,    product.columns(), product.b.shape.back()};
}

ProductSize sized(ProductSize size, const Shape& sizes) {
  size.batches = sizes[0];
  size.output = {sizes[1], sizes[2], sizes[3]};
  size.n = sizes[4];
  size.k = sizes[5];
  return size;
}

// All that the choice of a tiling rests on, beside those sizes.
std::string kind_text(const ProductSize& kind) {
  const Shape facts = {kind.b_along_n,   kind.streams,     kind.b_in_fragments,
                       kind.down.taps,   kind.down.step,   kind.down.dilation,
                       kind.across.taps, kind.across.step, kind.across.dilation};
  return text("{} {}", kind.dtype, facts);
}

void declare_operands(Shader& shader, const Product& product) {
  const SymbolicView& b = product.b;
  shader.set({{"N", product.columns()},
              {"K", b.shape.back()},
              {"BATCHES", product.batches()},
              {"GROUPED", product.is_grouped},
              {"A_ROW", row_stride(product.a)},
              {"A_K", product.a.strides.back()},
              {"A_ALIGNED", product.a_run()},
              {"B_COLUMN", row_stride(b)},
              {"B_K", b.strides.back()},
              {"B_ALONG_N", product.b_lies_along_n()},
              {"B_ALIGNED", product.b_run()},
              {"WINDOWED", product.windows.has_value()},
              {"GROUP_CHANNELS", product.a.shape.back()}});
  product.windows.value_or(Windows{}).declare(shader);
  add_offset_function(shader, "batch_offsets", {batch_axes(product.a), batch_axes(b)});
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

// `splits_of` takes the number of slabs.
void add_tiled(Builder& builder, SymbolicStep step, const Product& given, const Tiling& tiling,
               const std::function<Size(const Size&)>& splits_of) {
  const std::optional<StreamedProduct> streamed =
      tiling.kernel == ProductKernel::Streamed ? StreamedProduct::of(builder, given) : std::nullopt;
  const Product product = streamed ? streamed->place_weights(builder, step) : given;
  const Size depth = streamed ? streamed->depth() : product.b.shape.back();
  const Size splits = tiling.is_split ? splits_of(ceil_div(depth, tiling.k)) : 1;
  const Size columns = product.columns();
  const DType dtype = product.b.dtype;
  Kernel kernel = builder.kernel(to_text(tiling), dtype, tiling.threads);
  kernel.count = product.rows();
  kernel.groups =
      product.batches() * product.row_tiles(tiling) * ceil_div(columns, tiling.n) * splits;
  declare_operands(kernel.shader, product);
  if (product.levels) product.levels->declare(kernel.shader, builder.capabilities());
  kernel.shader.set({{"TILE_M", tiling.m},
                     {"TILE_N", tiling.n},
                     {"TILE_K", tiling.k},
                     {"SPLITS", splits},
                     {"SPLIT_K", round_up(ceil_div(depth, splits), tiling.k)}});
  streamed ? streamed->declare(builder, step, tiling, kernel)
           : declare_kernel(builder, kernel, tiling);
  const int64_t lanes = tiling.kernel == ProductKernel::Vector ? 1 : lanes_for(columns);
  if (!tiling.is_split) {
    return builder.add_with_formula(step, std::move(kernel), lanes, Positions::Rows);
  }

  kernel.variant += " split {}";
  kernel.figures = {splits};
  const Size rows = element_count(leading_axes(step.output, 1).shape);
  const Size width = step.output.shape.back();
  const SymbolicView partial = builder.scratch(accumulator_type(dtype), {splits * rows, width});
  builder.add_with_formula({.op = step.op, .operands = step.operands, .output = partial},
                           std::move(kernel), lanes, Positions::Rows);
  step.op = Op::ReduceSum;
  step.operands = {
      {partial.storage, partial.dtype, {1, splits, rows * width}, {0, rows * width, 1}}};
  lower_reduction(builder, step);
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

Size Product::batches() const { return element_count(batch_axes(b).shape); }
Size Product::rows() const { return rows_of(a); }
Size Product::columns() const { return rows_of(b); }
Windows Product::pixels() const { return windows.value_or(Windows{.images = rows()}); }

bool Product::b_lies_along_n() const {
  return !identical(b.strides.back(), 1) && identical(row_stride(b), 1);
}

int64_t Product::a_run() const { return run_width(a); }

int64_t Product::b_run() const {
  SymbolicView runs = b_lies_along_n() ? swapped(b) : b;
  if (is_padded) runs.shape.back() = round_up(b.shape.back(), kWidestRun);
  return run_width(runs);
}

Size Product::row_tiles(const Tiling& tiling) const {
  if (!tiling.box) return ceil_div(rows(), tiling.m);
  const Windows all = pixels();
  return ceil_div(all.images, tiling.box->images) * ceil_div(all.out_height, tiling.box->height) *
         ceil_div(all.out_width, tiling.box->width);
}

void use_fragments(const Builder& builder, Kernel& kernel, int64_t shared_bytes) {
  const Fragment fragment = builder.capabilities().fragment.value();
  builder.use_subgroups(kernel);
  kernel.shader.define("FRAGMENT_M", fragment.m);
  kernel.shader.define("FRAGMENT_N", fragment.n);
  kernel.shader.define("FRAGMENT_K", fragment.k);
  kernel.shader.define("HAS_MATRIX2", builder.capabilities().matrix2);
  kernel.shader.define("IS_SOFTWARE", builder.capabilities().type == DeviceType::Software);
  kernel.shader.set("CELLS", shared_bytes / 16);
  kernel.shader.add_files({"cells", "fragments"});
}

void lower_product(Builder& builder, const SymbolicStep& step, const Product& product) {
  const Sizes sizes = sizes_of(product);
  ProductSize kind{.dtype = product.b.dtype, .b_along_n = product.b_lies_along_n()};
  if (const auto streamed = StreamedProduct::of(builder, product)) streamed->describe(kind);
  if (is_fixed(sizes)) {
    const std::vector<Tiling> tilings =
        rank_tilings(sized(kind, fixed(sizes)), builder.capabilities());
    const Tiling& tiling = tilings[builder.choose(tilings.size())];
    return add_tiled(builder, step, product, tiling, [&](const Size&) { return tiling.splits; });
  }

  Shape varies;
  for (const Size& size : sizes) varies.push_back(size.is_fixed() ? 0 : 1);
  const std::vector<Tiling> list =
      shortlist_tilings(sized(kind, hint(sizes)), sized(kind, varies), builder.capabilities());
  const Capabilities device = builder.capabilities();
  Shape options(list.size());
  std::iota(options.begin(), options.end(), 0);
  const auto fastest = [=](const Shape& now) {
    const auto cycles = [&](int64_t i) { return fitted(list[i], sized(kind, now), device).cycles; };
    std::pair best(cycles(0), int64_t{0});
    for (int64_t i = 1; i < std::ssize(list); ++i) best = std::min(best, {cycles(i), i});
    return best.second;
  };
  const std::string name = "tiling of " + kind_text(kind);
  const Size choice = builder.decide_later(name, sizes, fastest, options.back());
  builder.for_each_option(choice, options, [&](int64_t option) {
    const Tiling tiling = list[option];
    const auto splits = [=](const Shape& now) {
      return fitted(tiling, sized(kind, now), device).splits;
    };
    add_tiled(builder, step, product, tiling, [&](const Size& slabs) {
      return builder.decide_later(name + ": splits", sizes, splits, upper_bound(slabs));
    });
  });
}

void lower_matmul(Builder& builder, SymbolicStep step) {
  // A call with few rows reads the same weights as plain rows, and so may bring a second copy.
  constexpr int64_t kMemoryPerReorderedByte = 16;
  const bool has_room =
      builder.matrix_weight_bytes() <= builder.capabilities().memory / kMemoryPerReorderedByte;
  Product product{.a = step.operands[0], .b = swapped(step.operands[1]), .may_reorder = has_room};
  pack_weights(builder, product);
  step.operands[1] = swapped(product.b);
  lower_product(builder, step, product);
}

}  // namespace dmlx::vulkan
