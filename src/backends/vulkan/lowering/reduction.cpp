// The operators that work along one axis: reductions, scans, sorts and normalisations.
#include <algorithm>
#include <utility>

#include "backends/vulkan/lowering/builder.h"
#include "backends/vulkan/lowering/formula.h"

namespace dmlx::vulkan {
namespace {

constexpr int64_t kScanSpan = 32;
constexpr int64_t kFirstSortedRun = 32;
constexpr int64_t kCoalescedThreads = 32;
constexpr int64_t kElementsPerCutThread = 64;

// {team, steps}: the ways to hold a row whose length varies in registers, shortest row first.
constexpr std::pair<int64_t, int64_t> kRowHolders[] = {{8, 4}, {32, 4}, {64, 8}, {256, 8}};

bool finds_index(Op op) { return op == Op::ArgMin || op == Op::ArgMax; }

Op merging_op(Op op) {
  if (op == Op::ReduceProd || op == Op::CumProd) return Op::Multiply;
  if (op == Op::ReduceMin) return Op::Minimum;
  return op == Op::ReduceMax ? Op::Maximum : Op::Add;
}

// The threads that read one cache line between them.
int64_t neighbours_for(int64_t inner) {
  return std::min(ceil_power_of_two(inner), kCoalescedThreads);
}

// The threads that share `span` elements: enough to fill the device and to read whole cache lines,
// but each with a few elements to itself.
int64_t reduction_team(int64_t resident, const FixedExtent& extent, int64_t span) {
  const int64_t results = extent.outer * ceil_div(extent.length, span) * extent.inner;
  const int64_t neighbours = neighbours_for(extent.inner);
  const int64_t wanted =
      std::max({ceil_div(resident, results), kCoalescedThreads / neighbours, ceil_div(span, 256)});
  return std::min(ceil_power_of_two(std::min(wanted, ceil_div(span, 4))), kThreads / neighbours);
}

// A long axis is cut, for parallelism and for accuracy, but only once its team can grow no more.
bool is_cut(int64_t resident, const FixedExtent& extent) {
  const int64_t team = reduction_team(resident, extent, extent.length);
  const bool is_busy = extent.outer * extent.inner * team >= resident;
  return extent.length > team * (is_busy ? 256 : kElementsPerCutThread);
}

// How much of an axis that is cut one team takes.
int64_t cut_span(const Size& inner) {
  return kThreads / neighbours_for(upper_bound(inner)) * kElementsPerCutThread;
}

// Reduces each `span` of the step's last operand, or with none all of it. A mean then divides by
// `divisor`.
void add_reduction_pass(Builder& builder, const SymbolicStep& step, std::optional<int64_t> span,
                        const Size& divisor) {
  const Op op = step.op.value();
  const SymbolicView& x = step.operands[0];
  const Extent extent(step.operands.back().shape);
  const Size covered = span ? *span : extent.length;
  const Size parts = span ? ceil_div(extent.length, *span) : 1;
  const auto rule = [resident = builder.resident_threads()](const Shape& now) {
    return reduction_team(resident, FixedExtent(now), now[3]);
  };
  const Size team =
      builder.decide_later("team", {extent.outer, extent.length, extent.inner, covered}, rule);
  Kernel kernel = builder.kernel("reduce {} of {}", x.dtype, kThreads);
  kernel.figures = {team, covered};
  kernel.count = extent.outer * parts * extent.inner;
  kernel.groups = ceil_div(kernel.count * team, kThreads);
  kernel.shader.set({{"LENGTH", extent.length},
                     {"SOURCE_LENGTH", x.shape[1]},
                     {"INNER", extent.inner},
                     {"PARTS", parts},
                     {"SPAN", covered},
                     {"TEAM", team}});
  kernel.shader.add_files({"reduce"});
  if (finds_index(op)) {
    kernel.shader.set("LARGEST", op == Op::ArgMax);
    return builder.add(step, std::move(kernel));
  }
  const bool averages = op == Op::ReduceMean && !span;
  kernel.shader.define("MERGE", function_name(merging_op(op)));
  kernel.shader.define("AVERAGES", averages);
  kernel.shader.set("DIVISOR", averages ? divisor : 1);
  builder.add_with_formula(step, std::move(kernel), 1);
}

// The partial results of each `span` of the last operand.
SymbolicView reduce_spans(Builder& builder, Op op, const std::vector<SymbolicView>& operands,
                          int64_t span) {
  const Extent extent(operands.back().shape);
  const DType dtype = finds_index(op) ? DType::Int64 : accumulator_type(operands[0].dtype);
  SymbolicView parts =
      builder.scratch(dtype, {extent.outer, ceil_div(extent.length, span), extent.inner});
  add_reduction_pass(builder, {.op = op, .operands = operands, .output = parts}, span, 1);
  return parts;
}

// NOLINTBEGIN(misc-no-recursion): each level shortens the axis, which is at most `longest`
void add_reduction(Builder& builder, SymbolicStep step, const Size& divisor, int64_t longest) {
  const Op op = step.op.value();
  const Sizes shape = step.operands.back().shape;
  // A search for an index waits for each load in turn.
  const int64_t span = cut_span(shape[2]) / (finds_index(op) ? 8 : 1);
  const auto rule = [resident = builder.resident_threads()](const Shape& now) {
    return is_cut(resident, FixedExtent(now));
  };
  const Size cuts = longest > span ? builder.decide_later("cuts", shape, rule) : 0;
  builder.when(at_most(cuts, 0), [&] { add_reduction_pass(builder, step, {}, divisor); });
  builder.when(at_most(1, cuts), [&] {
    const SymbolicView parts = reduce_spans(builder, op, step.operands, span);
    step.operands = finds_index(op) ? std::vector{step.operands[0], parts} : std::vector{parts};
    add_reduction(builder, step, divisor, ceil_div(longest, span));
  });
}

// Each thread scans one of the `parts` of `span` elements.
void add_scan_pass(Builder& builder, const SymbolicStep& step, const Size& parts,
                   const Size& span) {
  const Extent extent(step.operands[0].shape);
  const DType dtype = step.output.dtype;
  Kernel kernel = builder.kernel_over("scan", dtype, extent.outer * parts * extent.inner);
  kernel.shader.alias("Total", element_type(accumulator_type(dtype), builder.capabilities()));
  kernel.shader.define("MERGE", function_name(merging_op(step.op.value())));
  kernel.shader.set(
      {{"LENGTH", extent.length}, {"INNER", extent.inner}, {"PARTS", parts}, {"SPAN", span}});
  kernel.shader.add_files({"scan"});
  builder.add(step, std::move(kernel));
}

void add_scan(Builder& builder, SymbolicStep step, int64_t longest) {
  const Op op = step.op.value();
  const Size length = step.operands[0].shape[1];
  const Condition is_short = at_most(longest <= 4 * kScanSpan ? 0 : length, 4 * kScanSpan);
  builder.when(is_short, [&] { add_scan_pass(builder, step, 1, length); });
  builder.when(is_short.negated(), [&] {
    const SymbolicView totals = reduce_spans(builder, op, step.operands, kScanSpan);
    const SymbolicView running = builder.scratch(totals.dtype, totals.shape);
    add_scan(builder, {.op = op, .operands = {totals}, .output = running},
             ceil_div(longest, kScanSpan));
    step.operands.push_back(running);
    add_scan_pass(builder, step, totals.shape[1], kScanSpan);
  });
}
// NOLINTEND(misc-no-recursion)

// Leaves runs of `run` elements in order.
void add_sort_pass(Builder& builder, const SymbolicStep& step, int64_t run) {
  const SymbolicView& x = step.operands[0];
  const Extent extent(x.shape);
  const bool merges = run > kFirstSortedRun;
  Kernel kernel = builder.kernel_over("sort", x.dtype, element_count(x.shape));
  kernel.shader.set({{"LENGTH", extent.length},
                     {"INNER", extent.inner},
                     {"MERGES", merges},
                     {"DESCENDING", step.attributes.descending}});
  if (merges && !extent.length.is_fixed()) {
    kernel.shader.set_parameter("RUN", run / 2);
  } else {
    kernel.shader.set("RUN", merges ? run / 2 : run);
  }
  kernel.shader.add_files({"sort"});
  builder.add(step, std::move(kernel));
}

// The threads that share each of the rows of `runs`.
int64_t row_team(int64_t resident, int64_t rows, int64_t runs, bool is_last_axis) {
  // Along an inner axis, neighbouring threads are better spent on neighbouring rows.
  // Along the last, a thread has several loads under way, and a smaller team spares barriers.
  const int64_t wanted = is_last_axis ? std::max(ceil_div(resident / 4, rows), ceil_div(runs, 8))
                                      : std::max(ceil_div(resident, rows), ceil_div(runs, 256));
  return std::min(ceil_power_of_two(std::min(wanted, runs)), kThreads);
}

// A group norm's rows are made of runs of this many channels, if its pixels' channels lie together.
Size members_of(const SymbolicStep& step) {
  const Sizes& x = step.operands[0].shape;
  return step.op == Op::GroupNorm && x.size() > 2 ? x.back() / step.attributes.groups : 1;
}

// Each of the `team` takes `steps` runs of `lanes` elements.
void add_normalization(Builder& builder, const SymbolicStep& step, const Extent& extent,
                       int64_t lanes, int64_t team, const Size& steps) {
  const DType dtype = step.operands[0].dtype;
  const int64_t threads = std::max<int64_t>(team, 128);
  const bool is_wide = dtype == DType::Float64;
  Kernel kernel = builder.kernel("normalize {} by {}", dtype, threads);
  kernel.figures = {team, steps};
  kernel.count = extent.outer * extent.inner;
  kernel.groups = ceil_div(kernel.count, threads / team);
  builder.use_subgroups(kernel);
  kernel.shader.define("SOFTMAX", step.op == Op::Softmax);
  kernel.shader.define("IN_REGISTERS", steps.is_fixed() && steps.fixed() <= (is_wide ? 8 : 16));
  kernel.shader.set_real("EPSILON", step.attributes.epsilon, is_wide);
  kernel.shader.set({{"LENGTH", extent.length},
                     {"INNER", extent.inner},
                     {"TEAM", team},
                     {"STEPS", steps},
                     {"CENTRES", step.op != Op::RmsNorm}});
  const SymbolicView& x = step.operands[0];
  const bool has_pixels = step.op == Op::GroupNorm && x.shape.size() > 2;
  kernel.shader.set({{"MEMBERS", members_of(step)},
                     {"GAP", has_pixels ? x.strides[x.shape.size() - 2] - x.shape.back() : 0}});
  kernel.shader.add_files({"team", "normalize"});
  builder.add_with_formula(step, std::move(kernel), lanes);
}

// If the number of rows varies, the team is the nearest of a few that lie eight times apart.
void normalize_fixed_rows(Builder& builder, const SymbolicStep& step, const Extent& extent,
                          int64_t lanes) {
  const int64_t runs = extent.length.fixed() / lanes;
  const auto team_for = [resident = builder.resident_threads(), runs,
                         is_last_axis = identical(extent.inner, 1)](int64_t rows) {
    return row_team(resident, rows, runs, is_last_axis);
  };
  const Size rows = extent.outer * extent.inner;
  const int64_t largest = team_for(rows.is_fixed() ? rows.fixed() : 1);
  Shape teams;
  for (int64_t team = team_for(upper_bound(rows)); team < largest; team *= 8) teams.push_back(team);
  teams.push_back(largest);
  const auto rule = [=](const Shape& now) {
    return *std::ranges::lower_bound(teams, team_for(now[0]) / 2);
  };
  const Size choice =
      builder.decide_later(text("team for {} among {}", runs, teams), {rows, extent.inner}, rule);
  builder.for_each_option(choice, teams, [&](int64_t team) {
    add_normalization(builder, step, extent, lanes, team, ceil_div(runs, team));
  });
}

void normalize_varying_rows(Builder& builder, const SymbolicStep& step, const Extent& extent,
                            int64_t lanes) {
  const Size runs = extent.length / lanes;
  int64_t held = 0;
  for (const auto& holder : kRowHolders) {
    const int64_t shortest = std::exchange(held, holder.first * holder.second) + 1;
    builder.when(at_most(shortest, runs), [&] {
      builder.when(at_most(runs, held), [&] {
        add_normalization(builder, step, extent, lanes, holder.first, holder.second);
      });
    });
  }
  builder.when(at_most(held + 1, runs), [&] {
    add_normalization(builder, step, extent, lanes, kThreads, ceil_div(runs, kThreads));
  });
}

}  // namespace

void lower_reduction(Builder& builder, const SymbolicStep& step) {
  const Size& length = step.operands[0].shape[1];
  add_reduction(builder, step, length, upper_bound(length));
}

void lower_scan(Builder& builder, const SymbolicStep& step) {
  add_scan(builder, step, upper_bound(step.operands[0].shape[1]));
}

void lower_sort(Builder& builder, const SymbolicStep& step) {
  const SymbolicView& x = step.operands[0];
  const Size& length = x.shape[1];
  SymbolicStep pass = step;
  for (int64_t run = kFirstSortedRun, sorted = 0; sorted < upper_bound(length); run *= 2) {
    pass.output = step.output;
    builder.when(at_most(sorted + 1, length), [&] {
      builder.when(at_most(length, run), [&] { add_sort_pass(builder, pass, run); });
    });
    pass.output = builder.scratch(DType::Int64, x.shape);
    builder.when(at_most(run + 1, length), [&] { add_sort_pass(builder, pass, run); });
    pass.operands = {x, pass.output};
    sorted = run;
  }
}

void lower_normalization(Builder& builder, const SymbolicStep& step) {
  const SymbolicView& x = step.operands[0];
  if (const Size members = members_of(step); !identical(members, 1)) {
    const int64_t groups = step.attributes.groups;
    const Size length = element_count(Sizes(x.shape.begin() + 1, x.shape.end())) / groups;
    const int64_t runs = length.fixed() / 4;
    const int64_t team = std::min(ceil_power_of_two(runs), kThreads);
    return add_normalization(builder, step, Extent(Sizes{x.shape[0], length, groups}), 4, team,
                             ceil_div(runs, team));
  }
  const Extent extent(step.op == Op::Softmax
                          ? x.shape
                          : Sizes{element_count(leading_axes(x, 1).shape), x.shape.back(), 1});
  // A run must not pass the end of the formula's last axis, which in a group norm is not the row's.
  const Size& run = step.op == Op::GroupNorm ? step.output.shape.back() : extent.length;
  const int64_t lanes = identical(extent.inner, 1) && divides(4, x.offset) ? lanes_for(run) : 1;
  if (extent.length.is_fixed()) return normalize_fixed_rows(builder, step, extent, lanes);
  normalize_varying_rows(builder, step, extent, lanes);
}

}  // namespace dmlx::vulkan
