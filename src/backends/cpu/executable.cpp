#include "backends/cpu/executable.h"

#include <chrono>

#include "backends/cpu/prepare.h"
#include "base/interrupt.h"

namespace dmlx::cpu {
namespace {

TaskPtr make_task(Builder& builder, const Step& step) {
  if (!step.op) return make_elementwise(builder, step);
  switch (family(*step.op)) {
    case Family::Movement:
      if (step.op == Op::Gather) return make_gather(builder, step);
      if (step.op == Op::Scatter) return make_scatter(builder, step);
      break;
    case Family::Reduction:
    case Family::AlongAxis:
      return make_along_axis(builder, step);
    case Family::MatMul:
      return make_matmul(builder, step);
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

Plan plan_for(const Graph& graph) {
  PlanOptions options;
  options.takes_epilogue = [](const Node& node) { return node.dtype == DType::Float32; };
  return make_plan(prepare(graph), options);
}

StepProfile summarize(std::span<const Step> steps, std::string_view method) {
  StepProfile summary;
  for (const Step& step : steps) {
    summary.name += (summary.name.empty() ? "" : " > ") + step_name(step);
    summary.sources.insert(summary.sources.end(), step.sources.begin(), step.sources.end());
    summary.flops += step_flops(step);
    summary.bytes += step_bytes(step);
  }
  // What a chain hands on is neither written to memory nor read back.
  for (const Step& step : steps.first(steps.size() - 1)) {
    summary.bytes -= 2 * element_count(step.output.shape) * item_size(step.output.dtype);
  }
  if (!method.empty()) summary.name += text(" ({})", method);
  return summary;
}

}  // namespace

CpuExecutable::CpuExecutable(Engine& engine, const Graph& graph, const CompileOptions& options)
    : engine_(engine), plan_(plan_for(graph)), ranges_(chain_steps(plan_, engine)) {
  Builder builder(engine, plan_, options);
  for (const StepRange& range : ranges_) {
    report_compile_progress(range.first, plan_.steps.size());
    builder.begin_step();
    const std::span steps = range.of(plan_);
    tasks_.push_back(range.count == 1 ? make_task(builder, steps[0]) : make_banded(builder, steps));
  }
  allocate(builder);

  weights_ = builder.needs().weights;
  std::ranges::sort(weights_);
  weights_.erase(std::unique(weights_.begin(), weights_.end()), weights_.end());
  for (const auto& weight : weights_) memory_.weights += weight->bytes;
  // Nothing is loaded again, so the constants may go with the user's graph.
  for (Storage& storage : plan_.storages) storage.constant.reset();
}

void CpuExecutable::allocate(Builder& builder) {
  const int64_t workspace_offset = round_up(plan_.arena_bytes, kHostAlignment);
  const int64_t scratch_offset = workspace_offset + builder.needs().workspace_bytes;
  scratch_stride_ = builder.needs().scratch_bytes;
  const int64_t bytes = scratch_offset + scratch_stride_ * builder.threads();
  memory_.arena = plan_.arena_bytes;
  memory_.staging = bytes - plan_.arena_bytes;
  arena_ = allocate_pages(bytes);
  scratch_ = arena_.get() + scratch_offset;

  addresses_.resize(plan_.storages.size() + 1);
  for (StorageId id = 0; id < builder.workspace_storage(); ++id) {
    const Storage& storage = plan_.storages[id];
    if (storage.kind == Storage::Kind::Arena) {
      addresses_[id] = arena_.get() + storage.arena_offset;
    } else if (storage.kind == Storage::Kind::Constant) {
      addresses_[id] = const_cast<std::byte*>(builder.constant_data(id));
    } else {
      arguments_.push_back(id);
    }
  }
  addresses_.back() = arena_.get() + workspace_offset;
}

Frame CpuExecutable::frame_for(HostInputs inputs, HostOutputs outputs) {
  for (const StorageId id : arguments_) {
    const Storage& storage = plan_.storages[id];
    addresses_[id] = storage.kind == Storage::Kind::Input
                         ? const_cast<std::byte*>(inputs[storage.position])
                         : outputs[storage.position];
  }
  return {addresses_.data(), scratch_, scratch_stride_, engine_.pool};
}

void CpuExecutable::run_task(size_t index, const Frame& frame) const {
  const Step& step = plan_.steps[ranges_[index].first];
  if (step.skip_if_in_place &&
      addresses_[step.loads[0].storage] == addresses_[step.output.storage]) {
    return;
  }
  if (index > 0) check_interrupt();
  tasks_[index]->run(frame);
}

void CpuExecutable::run(HostInputs inputs, HostOutputs outputs) {
  const Frame frame = frame_for(inputs, outputs);
  for (size_t index = 0; index < tasks_.size(); ++index) run_task(index, frame);
}

std::unique_ptr<Binding> CpuExecutable::bind(std::span<Buffer* const> inputs,
                                             std::span<Buffer* const> outputs) {
  auto binding = std::make_unique<CpuBinding>();
  binding->executable = this;
  for (Buffer* buffer : inputs) binding->inputs.push_back(buffer->host_memory());
  for (Buffer* buffer : outputs) binding->outputs.push_back(buffer->host_memory());
  return binding;
}

std::vector<StepProfile> CpuExecutable::profile(HostInputs inputs, HostOutputs outputs) {
  using Clock = std::chrono::steady_clock;
  std::vector<StepProfile> profiles;
  profiles.reserve(tasks_.size());
  for (size_t index = 0; index < tasks_.size(); ++index) {
    profiles.push_back(summarize(ranges_[index].of(plan_), tasks_[index]->method()));
  }
  const Frame frame = frame_for(inputs, outputs);
  for (size_t index = 0; index < tasks_.size(); ++index) {
    const auto start = Clock::now();
    run_task(index, frame);
    profiles[index].seconds = std::chrono::duration<double>(Clock::now() - start).count();
  }
  return profiles;
}

std::string CpuExecutable::describe() const { return to_text(plan_); }

}  // namespace dmlx::cpu
