// The operators that work along one axis: reductions, scans, sorts and normalisations.
#include <algorithm>

#include "backends/vulkan/lowering/builder.h"
#include "backends/vulkan/lowering/formula.h"

namespace dmlx::vulkan {
namespace {

constexpr int64_t kScanSpan = 32;
constexpr int64_t kFirstSortedRun = 32;
constexpr int64_t kCoalescedThreads = 32;

bool finds_index(Op op) { return op == Op::ArgMin || op == Op::ArgMax; }

Op merging_op(Op op) {
  if (op == Op::ReduceProd || op == Op::CumProd) return Op::Multiply;
  if (op == Op::ReduceMin) return Op::Minimum;
  return op == Op::ReduceMax ? Op::Maximum : Op::Add;
}

// The threads that share `span` elements: enough to fill the device and to read whole cache lines,
// but each with a few elements to itself.
int64_t reduction_team(const Builder& builder, const Extent& extent, int64_t span) {
  const int64_t results = extent.outer * ceil_div(extent.length, span) * extent.inner;
  const int64_t neighbours = std::min(ceil_power_of_two(extent.inner), kCoalescedThreads);
  const int64_t wanted = std::max({ceil_div(builder.resident_threads(), results),
                                   kCoalescedThreads / neighbours, ceil_div(span, 256)});
  return std::min(ceil_power_of_two(std::min(wanted, ceil_div(span, 4))), kThreads / neighbours);
}

// How much of the axis one team takes. A long axis is cut, for parallelism and for accuracy.
int64_t reduction_span(const Builder& builder, const Extent& extent) {
  const int64_t team = reduction_team(builder, extent, extent.length);
  const bool is_busy = extent.outer * extent.inner * team >= builder.resident_threads();
  return extent.length <= team * (is_busy ? 256 : 64) ? extent.length : team * 64;
}

// Reduces each `span` of the step's last operand. A mean divides by `divisor`.
void add_reduction_pass(Builder& builder, const Step& step, int64_t span, int64_t divisor) {
  const Op op = step.op.value();
  const View& x = step.operands[0];
  const Extent extent(step.operands.back());
  const int64_t team = reduction_team(builder, extent, span);
  const int64_t parts = ceil_div(extent.length, span);
  Kernel kernel = builder.kernel(text("reduce {} of {}", team, span), x.dtype, kThreads);
  kernel.count = extent.outer * parts * extent.inner;
  kernel.groups = ceil_div(kernel.count, kThreads / team);
  kernel.shader.set({{"LENGTH", extent.length},
                     {"SOURCE_LENGTH", x.shape[1]},
                     {"INNER", extent.inner},
                     {"PARTS", parts},
                     {"SPAN", span},
                     {"TEAM", team}});
  kernel.shader.add_files({"reduce"});
  if (finds_index(op)) {
    kernel.shader.set("LARGEST", op == Op::ArgMax);
    return builder.add(step, std::move(kernel));
  }
  kernel.shader.define("MERGE", function_name(merging_op(op)));
  kernel.shader.define("AVERAGES", op == Op::ReduceMean && parts == 1);
  kernel.shader.set("DIVISOR", divisor);
  builder.add_with_formula(step, std::move(kernel), 1);
}

// The partial results of each `span` of the last operand.
View reduce_spans(Builder& builder, Op op, const std::vector<View>& operands, int64_t span) {
  const Extent extent(operands.back());
  const DType dtype = finds_index(op) ? DType::Int64 : accumulator_type(operands[0].dtype);
  View parts = builder.scratch(dtype, {extent.outer, ceil_div(extent.length, span), extent.inner});
  add_reduction_pass(builder, {.op = op, .operands = operands, .output = parts}, span, 1);
  return parts;
}

// The threads that share a row of `runs`.
int64_t row_team(const Builder& builder, const Extent& extent, int64_t runs) {
  const int64_t filling = ceil_div(builder.resident_threads(), extent.outer * extent.inner);
  // Along an inner axis, neighbouring threads are better spent on neighbouring rows.
  const int64_t wanted = std::max(filling, ceil_div(runs, extent.inner == 1 ? 8 : 256));
  return std::min(ceil_power_of_two(std::min(wanted, runs)), kThreads);
}

}  // namespace

void lower_reduction(Builder& builder, const Step& step) {
  const Op op = step.op.value();
  Step last = step;
  while (true) {
    const Extent extent(last.operands.back());
    const int64_t span = reduction_span(builder, extent);
    if (span == extent.length) {
      return add_reduction_pass(builder, last, span, step.operands[0].shape[1]);
    }
    const View parts = reduce_spans(builder, op, last.operands, span);
    last.operands = finds_index(op) ? std::vector{step.operands[0], parts} : std::vector{parts};
  }
}

void lower_scan(Builder& builder, const Step& step) {
  const Op op = step.op.value();
  const Extent extent(step.operands[0]);
  const DType dtype = step.output.dtype;
  const int64_t span = extent.length <= 4 * kScanSpan ? extent.length : kScanSpan;
  const int64_t parts = ceil_div(extent.length, span);
  Step last = step;
  if (parts > 1) {
    const View totals = reduce_spans(builder, op, step.operands, span);
    const View& running = last.operands.emplace_back(builder.scratch(totals.dtype, totals.shape));
    lower_scan(builder, {.op = op, .operands = {totals}, .output = running});
  }
  Kernel kernel = builder.kernel_over("scan", dtype, extent.outer * parts * extent.inner);
  kernel.shader.alias("Total", element_type(accumulator_type(dtype), builder.capabilities()));
  kernel.shader.define("MERGE", function_name(merging_op(op)));
  kernel.shader.set(
      {{"LENGTH", extent.length}, {"INNER", extent.inner}, {"PARTS", parts}, {"SPAN", span}});
  kernel.shader.add_files({"scan"});
  builder.add(std::move(last), std::move(kernel));
}

void lower_sort(Builder& builder, const Step& step) {
  const View& x = step.operands[0];
  const Extent extent(x);
  Step pass = step;
  for (int64_t run = kFirstSortedRun;; run *= 2) {
    const bool merges = run > kFirstSortedRun;
    const bool is_last = run >= extent.length;
    pass.output = is_last ? step.output : builder.scratch(DType::Int64, x.shape);
    Kernel kernel = builder.kernel_over("sort", x.dtype, element_count(x.shape));
    kernel.shader.set({{"LENGTH", extent.length},
                       {"INNER", extent.inner},
                       {"RUN", merges ? run / 2 : run},
                       {"MERGES", merges},
                       {"DESCENDING", step.attributes.descending}});
    kernel.shader.add_files({"sort"});
    builder.add(pass, std::move(kernel));
    if (is_last) return;
    pass.operands = {x, pass.output};
  }
}

void lower_normalization(Builder& builder, const Step& step) {
  View x = step.operands[0];
  if (step.op != Op::Softmax)
    x.shape = {element_count(x.shape) / x.shape.back(), x.shape.back(), 1};
  const Extent extent(x);
  const int64_t lanes = extent.inner == 1 && x.offset % 4 == 0 ? lanes_for(extent.length) : 1;
  const int64_t team = row_team(builder, extent, extent.length / lanes);
  const int64_t steps = ceil_div(extent.length / lanes, team);
  const int64_t threads = std::max<int64_t>(team, 128);
  const bool is_wide = x.dtype == DType::Float64;
  Kernel kernel = builder.kernel(text("normalize {} by {}", team, steps), x.dtype, threads);
  kernel.count = extent.outer * extent.inner;
  kernel.groups = ceil_div(kernel.count, threads / team);
  builder.use_subgroups(kernel);
  kernel.shader.define("SOFTMAX", step.op == Op::Softmax);
  kernel.shader.define("IN_REGISTERS", steps <= (is_wide ? 8 : 16));
  kernel.shader.set_real("EPSILON", step.attributes.epsilon, is_wide);
  kernel.shader.set({{"LENGTH", extent.length},
                     {"INNER", extent.inner},
                     {"TEAM", team},
                     {"STEPS", steps},
                     {"CENTRES", step.op == Op::LayerNorm}});
  kernel.shader.add_files({"team", "normalize"});
  builder.add_with_formula(step, std::move(kernel), lanes);
}

}  // namespace dmlx::vulkan
