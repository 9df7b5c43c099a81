#include "backends/vulkan/lowering/row_product.h"

#include <algorithm>

#include "backends/vulkan/lowering/levels.h"
#include "backends/vulkan/lowering/product.h"
#include "plan/layout.h"

namespace dmlx::vulkan {
namespace {

constexpr int64_t kMostRows = 4;
// A deeper product is better split among work groups, as the tiled kernels do.
constexpr int64_t kDeepest = int64_t{1} << 16;
constexpr int64_t kSmallestTeam = 16;  // has a thread for each of its results
// Chosen from timings on an NVIDIA H100.
constexpr int64_t kThreadsPerCore = 768;
constexpr int64_t kQuadsAhead = 4;

struct Teams {
  int64_t quads;    // the sets of four columns that a team takes
  int64_t size;     // its threads
  int64_t ahead;    // the runs that each has under way
  int64_t threads;  // of a work group
};

// The best by estimate first: the smallest teams that fill the device, since a larger one spends
// more of its time on adding up.
std::vector<Teams> rank_teams(const Capabilities& device, int64_t quads, int64_t columns,
                              int64_t depth, int64_t rows) {
  const int64_t runs = ceil_div(depth, kWidestRun);
  const int64_t largest = std::clamp(ceil_power_of_two(runs), kSmallestTeam,
                                     device.subgroup > 1 ? kThreads : int64_t{32});
  const int64_t smallest = std::min(largest, 2 * kSmallestTeam);
  const int64_t wanted = device.cores * kThreadsPerCore;
  Shape sizes = {smallest};
  while (sizes[0] < largest && sizes[0] * ceil_div(columns, 4 * quads) < wanted) sizes[0] *= 2;
  for (int64_t size = smallest; size <= largest; size *= 2) {
    if (size != sizes[0]) sizes.push_back(size);
  }
  std::vector<Teams> ranked;
  for (const int64_t size : sizes) {
    const int64_t steps = ceil_div(runs, size);
    const int64_t most = std::max<int64_t>(1, kQuadsAhead / (quads * rows));
    ranked.push_back(
        {quads, size, ceil_div(steps, ceil_div(steps, most)), std::max(size, kThreads / 2)});
  }
  return ranked;
}

// Drops the batch axes, which have one element each.
SymbolicView as_matrix(SymbolicView view) {
  view.shape.erase(view.shape.begin(), view.shape.end() - 2);
  view.strides.erase(view.strides.begin(), view.strides.end() - 2);
  return view;
}

// That of the rows may be a named size, which each call checks against the weights'.
int64_t depth_of(const SymbolicStep& step) { return as_matrix(step.operands[1]).shape[0].fixed(); }

SymbolicView left_matrix(const SymbolicStep& step) {
  SymbolicView a = as_matrix(step.operands[0]);
  const bool is_packed = is_always_packed(a);
  a.shape[1] = depth_of(step);
  if (is_packed) a.strides = {a.shape[1], 1};
  return a;
}

SymbolicView declare_weights(Builder& builder, Shader& shader, const SymbolicStep& step) {
  if (step.op == Op::QuantizedMatMul) {
    const Levels levels = pack_levels(builder, step);
    levels.declare(shader, builder.capabilities());
    return levels.packed;
  }
  const SymbolicView& b = step.operands[1];
  shader.alias("Weight", element_type(b.dtype, builder.capabilities()));
  return builder.as_rows(transposed(b, swap_last_two(b.shape.size())), 1, kWidestRun);
}

void declare_norm(const Builder& builder, Shader& shader, const RowProduct& product,
                  std::vector<SymbolicView>& operands) {
  const std::optional<RowProduct::Norm>& norm = product.norm;
  shader.define("NORMALIZES", norm.has_value());
  if (!norm) return;
  operands.push_back(norm->gains.value_or(operands[0]));
  shader.alias("Gain", element_type(operands.back().dtype, builder.capabilities()));
  shader.set("HAS_GAINS", norm->gains.has_value());
  shader.set_real("EPSILON", norm->epsilon, false);
}

void declare_sequel(const Builder& builder, Shader& shader, const RowProduct::Sequel& sequel,
                    std::vector<SymbolicView>& operands) {
  const std::vector<SymbolicView> columns = {sequel.columns.front(), sequel.columns.back()};
  shader.set({{"SIDES", sequel.step.output.shape[0]},
              {"FIRST_COLUMN", columns[0].offset},
              {"SECOND_COLUMN", columns[1].offset}});
  shader.add_code("static Value4 more_results[2];\n");
  add_offset_function(shader, "column_offsets", columns);
  shader.define("SCATTERS", sequel.slot.has_value());
  if (!sequel.slot) return;
  operands.resize(3, operands[0]);
  operands.push_back(sequel.slot->index);
  shader.alias("Index", element_type(operands.back().dtype, builder.capabilities()));
  shader.define("OUTPUT_VIEW", std::ssize(sequel.step.loads));
  shader.set({{"LENGTH", sequel.slot->length}, {"INNER", sequel.slot->inner}});
}

}  // namespace

bool is_row_product(const Builder& builder, const SymbolicStep& step) {
  if (step.op != Op::MatMul && step.op != Op::QuantizedMatMul) return false;
  const SymbolicView& a = step.operands[0];
  const Size rows = as_matrix(a).shape[0];
  return rows.is_fixed() && rows.fixed() <= kMostRows &&
         identical(element_count(leading_axes(a, 2).shape), 1) &&
         accumulator_type(a.dtype) == DType::Float32 && builder.is_weights(step.operands[1]) &&
         depth_of(step) <= kDeepest;
}

void lower_row_product(Builder& builder, const RowProduct& product) {
  const std::optional<RowProduct::Sequel>& sequel = product.sequel;
  const SymbolicView a = left_matrix(product.step);
  const int64_t depth = a.shape[1].fixed();
  const int64_t columns = product.step.output.shape.back().fixed();
  const int64_t rows = std::min(upper_bound(a.shape[0]), kMostRows);
  const int64_t quads = sequel ? std::ssize(sequel->columns) : 1;
  const std::vector<Teams> ranked = rank_teams(builder.capabilities(), quads, columns, depth, rows);
  const Teams teams = ranked[product.name.empty() ? builder.choose(ranked.size()) : 0];
  const Size items =
      sequel ? element_count(sequel->columns[0].shape) / 4 : ceil_div(columns, 4 * quads);

  Kernel kernel = builder.kernel(
      text("rows {}x{}x{} on {}", rows, 4 * quads, teams.ahead * kWidestRun, teams.size), a.dtype,
      teams.threads);
  kernel.count = a.shape[0];
  kernel.groups = ceil_div(items, teams.threads / teams.size);
  builder.use_subgroups(kernel);
  Shader& shader = kernel.shader;
  shader.set({{"ROWS", rows},
              {"QUADS", quads},
              {"TEAM", teams.size},
              {"AHEAD", teams.ahead},
              {"ITEMS", items},
              {"N", columns},
              {"K", depth},
              {"A_ROW", a.strides[0]},
              {"A_K", a.strides[1]},
              {"A_ALIGNED", is_aligned(a, kWidestRun)}});
  shader.add_files({"runs", "team"});
  SymbolicStep step = sequel ? sequel->step : product.step;
  step.op = product.step.op;
  step.operands = {a, declare_weights(builder, shader, product.step)};
  declare_norm(builder, shader, product, step.operands);
  shader.define("JOINED", sequel.has_value());
  if (sequel) declare_sequel(builder, shader, *sequel, step.operands);
  shader.add_files({"row_product"});
  kernel.name = product.name;
  kernel.flops = 2 * a.shape[0] * depth * (sequel ? items * 4 * quads : columns);
  step.sources = product.sources;
  builder.add_with_formula(step, std::move(kernel), 1,
                           sequel ? Positions::Elements : Positions::Rows);
}

void lower_quantized_matmul(Builder& builder, const SymbolicStep& step) {
  const SymbolicView a = left_matrix(step);
  const Condition has_few_rows =
      at_most(a.shape[0], a.shape[1].fixed() <= kDeepest ? kMostRows : 0);
  builder.when(has_few_rows, [&] { lower_row_product(builder, {step}); });
  builder.when(has_few_rows.negated(), [&] {
    const Levels levels = pack_levels(builder, step);
    const Sizes shape = {step.output.shape[1], a.shape[1]};
    SymbolicStep tiled = step;
    tiled.operands = {a, levels.packed};
    lower_product(builder, tiled,
                  {.a = a, .b = {levels.packed.storage, a.dtype, shape, {0, 0}}, .levels = levels});
  });
}

}  // namespace dmlx::vulkan
