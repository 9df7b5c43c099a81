#include "backends/cpu/compiled.h"

#include <numeric>

#include "backends/cpu/computed_types.h"
#include "backends/cpu/convolution.h"
#include "backends/cpu/executable.h"
#include "backends/cpu/hardware.h"
#include "base/interrupt.h"

namespace dmlx::cpu {
namespace {

TaskPtr make_task(Builder& builder, const Step& step) {
  if (!step.op) return make_elementwise(builder, step);
  if (is_integer_product(*step.op)) return make_integer_product(builder, step);
  if (step.op == Op::MaxPool2d && is_byte(step.operands[0].dtype))
    return make_byte_pooling(builder, step);
  switch (family(*step.op)) {
    case Family::Movement:
      if (step.op == Op::Gather || step.op == Op::Resample) return make_gather(builder, step);
      if (step.op == Op::Scatter) return make_scatter(builder, step);
      break;
    case Family::Reduction:
    case Family::AlongAxis:
      return make_along_axis(builder, step);
    case Family::MatMul:
      return step.op == Op::MatMul ? make_matmul(builder, step)
                                   : make_quantized_matmul(builder, step);
    case Family::Window:
      return make_window(builder, step);
    case Family::Norm:
      return make_norm(builder, step);
    case Family::Attention:
      return make_attention(builder, step);
    default:
      break;
  }
  fail_unknown(*step.op, "the CPU engine");
}

SymbolicPlan plan_for(const Graph& graph) {
  PlanOptions options;
  options.takes_epilogue = [](const Node& node) {
    return node.dtype == DType::Float32 || is_integer_product(node.op);
  };
  options.runs_in_order = true;
  options.gaps = [](const Node& node) {
    const bool is_dense = node.op == Op::Conv2d && node.attributes.groups == 1;
    return is_dense && node.dtype == DType::Float32 ? Gaps::BetweenPixels : Gaps::None;
  };
  return make_plan(with_computed_types(graph), options);
}

// The largest weights are packed first, while there is room to hold them twice. Gathers come last,
// as they may read their tables from what the products have packed. Returns how many have weights.
size_t sort_for_packing(std::vector<size_t>& order, const Plan& plan,
                        const std::vector<StepRange>& ranges) {
  std::vector<int64_t> sizes;
  sizes.reserve(ranges.size());
  for (const StepRange& range : ranges) {
    const Step& step = plan.steps[range.first];
    int64_t bytes = 0;
    for (const View& view : step.operands) {
      if (const ConstantPtr& constant = plan.storages[view.storage].constant)
        bytes += constant->size();
    }
    sizes.push_back(step.op == Op::Gather ? -1 : bytes);
  }
  std::ranges::stable_sort(order, std::greater(), [&](size_t index) { return sizes[index]; });
  return std::ranges::count_if(sizes, [](int64_t bytes) { return bytes > 0; });
}

}  // namespace

// Pages cost nothing until they are touched, and room to grow spares touching them all again.
void HostWorkspace::reserve(int64_t bytes, bool may_grow) {
  if (bytes <= capacity_) return;
  // A system that overcommits would grant it, and kill the process as the pages are touched.
  static const std::optional<int64_t> installed = describe_processor().total_memory;
  require(!installed || bytes / 2 <= *installed, ErrorKind::OutOfMemory,
          "the run needs {} bytes, more than twice this machine's memory", bytes);
  constexpr int64_t kMostSlack = int64_t{64} << 20;
  const int64_t capacity = data_ || may_grow ? bytes + std::min(3 * bytes, kMostSlack) : bytes;
  data_ = allocate_pages(capacity);
  capacity_ = capacity;
}

CpuCompiled::CpuCompiled(Engine& engine, const Graph& graph, const CompileOptions& options,
                         std::shared_ptr<HostWorkspace> workspace)
    : engine_(engine),
      workspace_(std::move(workspace)),
      symbolic_(plan_for(graph)),
      plan_(evaluate(symbolic_, hints())),
      builder_(engine, plan_, options),
      fixed_tasks_(plan_.steps.size()),
      packed_sides_(plan_.steps.size()),
      is_fixed_(symbols_of(graph).empty()) {
  for (const SymbolicStep& step : symbolic_.steps) varies_.push_back(!dmlx::is_fixed(step));
}

const Plan& CpuCompiled::plan_at(SizeValues& values) {
  if (is_fixed_) return plan_;
  resize_storages(plan_, symbolic_, values);
  for (size_t i = 0; i < varies_.size(); ++i) {
    if (varies_[i]) dmlx::resize(plan_.steps[i], symbolic_.steps[i], values);
  }
  return plan_;
}

void CpuCompiled::choose_convolutions() {
  for (size_t i = 0; i < plan_.steps.size(); ++i) {
    Step& step = plan_.steps[i];
    if (step.op != Op::Conv2d || step.operands[0].dtype != DType::Float32) continue;
    const bool is_constant = builder_.is_constant(step.operands[1]);
    step.tag = winograd_side(engine_, Window(step),
                             is_constant ? std::optional(packed_sides_[i]) : std::nullopt);
    packed_sides_[i] |= 1U << step.tag;
  }
}

CpuCompiled::Built CpuCompiled::build(const StepRange& range) {
  const bool is_shared = range.count == 1 && !varies_[range.first];
  if (is_shared && fixed_tasks_[range.first].task) return fixed_tasks_[range.first];
  const std::span steps = range.of(plan_);
  if (element_count(steps[0].output.shape) == 0) return {};
  builder_.begin_step();
  Built built{range.count == 1 ? make_task(builder_, steps[0]) : make_banded(builder_, steps),
              builder_.needs()};
  if (is_shared) fixed_tasks_[range.first] = built;
  return built;
}

std::unique_ptr<Executable> CpuCompiled::resize(SizeValues& values) {
  plan_at(values);
  choose_convolutions();
  builder_.cuts().clear();
  Tasks all;
  all.ranges = chain_steps(plan_, engine_);
  all.tasks.resize(all.ranges.size());
  std::vector<size_t> order(all.ranges.size());
  std::iota(order.begin(), order.end(), 0);
  const size_t to_pack =
      builder_.weight_bytes() == 0 ? sort_for_packing(order, plan_, all.ranges) : order.size();
  for (size_t done = 0; done < order.size(); ++done) {
    check_interrupt_every(1024, done);
    const int64_t packed = builder_.weight_bytes();
    auto [task, needs] = build(all.ranges[order[done]]);
    all.tasks[order[done]] = std::move(task);
    all.needs.workspace_bytes = std::max(all.needs.workspace_bytes, needs.workspace_bytes);
    all.needs.scratch_bytes = std::max(all.needs.scratch_bytes, needs.scratch_bytes);
    // Only packing takes long.
    if (builder_.weight_bytes() > packed)
      report_compile_progress(done, std::max(done + 1, to_pack));
  }
  builder_.load_constants();
  all.arena_bytes = plan_.arena_bytes;
  all.arena_offsets.reserve(plan_.storages.size());
  for (const Storage& storage : plan_.storages) all.arena_offsets.push_back(storage.arena_offset);
  if (is_fixed_) {
    // Nothing is loaded again, so the constants may go with the user's graph.
    symbolic_ = {};
    for (Storage& storage : plan_.storages) storage.constant.reset();
  }
  return std::make_unique<CpuExecutable>(shared_from_this(), std::move(all), values.numbers());
}

}  // namespace dmlx::cpu
