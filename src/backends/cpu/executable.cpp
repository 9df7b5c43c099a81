#include "backends/cpu/executable.h"

#include <chrono>

#include "base/interrupt.h"

namespace dmlx::cpu {
namespace {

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

CpuExecutable::CpuExecutable(std::shared_ptr<CpuCompiled> compiled, Tasks tasks, SizeValues values)
    : compiled_(std::move(compiled)),
      tasks_(std::move(tasks)),
      upcoming_(tasks_.tasks.size()),
      values_(std::move(values)),
      shared_offset_(round_up(tasks_.arena_bytes, kHostAlignment)),
      scratch_offset_(shared_offset_ + tasks_.needs.workspace_bytes),
      bytes_(scratch_offset_ + tasks_.needs.scratch_bytes * compiled_->pool().threads()) {
  compiled_->workspace().reserve(bytes_, !compiled_->is_fixed());
  for (size_t index = upcoming_.size(); index-- > 1;) {
    const Upcoming own = tasks_.tasks[index] ? tasks_.tasks[index]->streamed() : Upcoming{};
    upcoming_[index - 1] = own.parts > 0 ? own : upcoming_[index];
  }
}

void CpuExecutable::place_storages() {
  const std::vector<Storage>& storages = compiled_->plan().storages;
  base_ = compiled_->workspace().data();
  addresses_.resize(storages.size() + 1);
  arguments_.clear();
  for (StorageId id = 0; id < std::ssize(storages); ++id) {
    if (storages[id].kind == Storage::Kind::Arena) {
      addresses_[id] = base_ + tasks_.arena_offsets[id];
    } else if (storages[id].kind == Storage::Kind::Constant) {
      addresses_[id] = const_cast<std::byte*>(compiled_->builder().constant_data(id));
    } else {
      arguments_.push_back(id);
    }
  }
  addresses_.back() = base_ + shared_offset_;
}

Frame CpuExecutable::frame_for(HostInputs inputs, HostOutputs outputs) {
  if (base_ != compiled_->workspace().data()) place_storages();
  for (const StorageId id : arguments_) {
    const Storage& storage = compiled_->plan().storages[id];
    addresses_[id] = storage.kind == Storage::Kind::Input
                         ? const_cast<std::byte*>(inputs[storage.position])
                         : outputs[storage.position];
  }
  return {addresses_.data(), base_ + scratch_offset_, tasks_.needs.scratch_bytes,
          compiled_->pool()};
}

void CpuExecutable::run_task(size_t index, Frame& frame) const {
  const Step& step = compiled_->plan().steps[tasks_.ranges[index].first];
  if (step.skip_if_in_place &&
      addresses_[step.loads[0].storage] == addresses_[step.output.storage]) {
    return;
  }
  // A long task looks for itself, and the shortest take less time than a look at the clock.
  check_interrupt_every(16, index);
  frame.upcoming = upcoming_[index];
  if (const auto& task = tasks_.tasks[index]) task->run(frame);
}

void CpuExecutable::run(HostInputs inputs, HostOutputs outputs) {
  Frame frame = frame_for(inputs, outputs);
  for (size_t index = 0; index < tasks_.tasks.size(); ++index) run_task(index, frame);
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
  const Plan& plan = compiled_->plan_at(values_);
  std::vector<StepProfile> profiles;
  profiles.reserve(tasks_.tasks.size());
  for (size_t index = 0; index < tasks_.tasks.size(); ++index) {
    const auto& task = tasks_.tasks[index];
    profiles.push_back(summarize(tasks_.ranges[index].of(plan), task ? task->method() : ""));
  }
  Frame frame = frame_for(inputs, outputs);
  for (size_t index = 0; index < tasks_.tasks.size(); ++index) {
    const auto start = Clock::now();
    run_task(index, frame);
    profiles[index].seconds = std::chrono::duration<double>(Clock::now() - start).count();
  }
  return profiles;
}

MemoryUse CpuExecutable::memory() const {
  return {compiled_->builder().weight_bytes(), tasks_.arena_bytes, bytes_ - tasks_.arena_bytes};
}

std::string CpuExecutable::describe() const {
  SizeValues values = values_;
  return to_text(compiled_->plan_at(values));
}

}  // namespace dmlx::cpu
