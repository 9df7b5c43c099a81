#include "backends/vulkan/schedule.h"

#include <algorithm>
#include <set>

#include "base/interrupt.h"

namespace dmlx::vulkan {

Schedule::Schedule(Device& device, Lowered lowered)
    : device_(device), plan_(std::move(lowered.plan)), kernels_(std::move(lowered.kernels)) {
  assign_arena(plan_, kAlignment, Concurrency::Waves);
  arena_ = device.memory.allocate(MemoryKind::Device, plan_.arena_bytes);
  upload_weights();
  std::vector<const Shader*> shaders;
  shaders.reserve(kernels_.size());
  for (const Kernel& kernel : kernels_) shaders.push_back(&kernel.shader);
  pipelines_ = device.pipelines.build(shaders);
  for (Kernel& kernel : kernels_) kernel.shader = {};
  if (device.context.has_witness()) witness_.emplace(device);
}

void Schedule::upload_weights() {
  weights_.resize(plan_.storages.size());
  std::set<const Location*> counted;
  const auto upload = [&](const View& view) {
    const ConstantPtr& constant = plan_.storages[view.storage].constant;
    if (!constant || weights_[view.storage]) return;
    check_interrupt();
    weights_[view.storage] = device_.weights.get(constant->fingerprint(), [&] {
      Allocation weight = device_.memory.allocate(MemoryKind::Device, constant->size());
      device_.memory.write(*weight, constant->load().get(), constant->size());
      return weight;
    });
    if (counted.insert(weights_[view.storage].get()).second) weight_bytes_ += constant->size();
  };
  for (const Step& step : plan_.steps) for_each_read(step, upload);
  for (Storage& storage : plan_.storages) storage.constant.reset();
}

Location Schedule::locate(StorageId id, const Ports& ports) const {
  const Storage& storage = plan_.storages[id];
  switch (storage.kind) {
    case Storage::Kind::Input:
      return ports.inputs[storage.position];
    case Storage::Kind::Output:
      return ports.outputs[storage.position];
    case Storage::Kind::Constant:
      return *weights_[id];
    default:
      return *arena_ + storage.arena_offset;
  }
}

void Schedule::show_accesses(Recorder& recorder, const Step& step, const Ports& ports) const {
  if (!witness_) return;
  const auto show = [&](const View& view, bool writes) {
    witness_->record(recorder.reserve(0), locate(view.storage, ports),
                     plan_.storages[view.storage].bytes, writes);
  };
  for_each_read(step, [&](const View& view) { show(view, false); });
  show(step.output, true);
}

void Schedule::record_step(Recorder& recorder, const Step& step, const Ports& ports) const {
  const Kernel& work = kernel(step);
  const auto address = [&](const View& view) {
    return (locate(view.storage, ports) + view.offset * item_size(view.dtype)).address;
  };
  Arguments arguments{.output = address(step.output), .count = static_cast<int32_t>(work.count)};
  std::ranges::transform(step.operands, arguments.operands.begin(), address);
  std::ranges::transform(step.loads, arguments.loads.begin(), address);
  if (step.skip_if_in_place && arguments.loads[0] == arguments.output) return;

  const Context& context = device_.context;
  const double cost =
      static_cast<double>(work.flops) + kCostPerByte * static_cast<double>(step_bytes(step));
  const auto pieces = static_cast<int64_t>(cost / submission_budget(context.capabilities())) + 1;
  const int64_t most_groups = context.adapter().properties.limits.maxComputeWorkGroupCount[0];
  const int64_t piece = std::min(ceil_div(work.groups, pieces), most_groups);
  for (int64_t first = 0; first < work.groups; first += piece) {
    const int64_t groups = std::min(piece, work.groups - first);
    VkCommandBuffer commands =
        recorder.reserve(cost * static_cast<double>(groups) / static_cast<double>(work.groups));
    arguments.first_group = static_cast<int32_t>(first);
    context.vk().CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE,
                                 pipelines_[step.tag].get());
    context.vk().CmdPushConstants(commands, device_.pipelines.layout(), VK_SHADER_STAGE_COMPUTE_BIT,
                                  0, sizeof(arguments), &arguments);
    context.vk().CmdDispatch(commands, static_cast<uint32_t>(groups), 1, 1);
  }
  show_accesses(recorder, step, ports);
}

void Schedule::record(Recorder& recorder, const Ports& ports) const {
  for (size_t i = 0; i < plan_.steps.size(); ++i) {
    if (i > 0 && plan_.steps[i].wave != plan_.steps[i - 1].wave) recorder.barrier(false);
    record_step(recorder, plan_.steps[i], ports);
  }
}

std::vector<double> Schedule::time(const Ports& ports) const {
  Context& context = device_.context;
  const Api& vk = context.vk();
  const uint32_t bits = context.adapter().timestamp_bits;
  require(bits > 0, ErrorKind::Unsupported, "{} has no timestamps to time its work with",
          context.adapter().info.id);
  const auto count = static_cast<uint32_t>(plan_.steps.size() + 1);
  const VkQueryPoolCreateInfo info{.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                   .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                   .queryCount = count};
  const auto pool =
      context.create("vkCreateQueryPool", vk.CreateQueryPool, info, vk.DestroyQueryPool);
  Recorder recorder(context);
  vk.CmdResetQueryPool(recorder.reserve(0), pool.get(), 0, count);
  for (uint32_t i = 0; i < count; ++i) {
    if (i > 0) record_step(recorder, plan_.steps[i - 1], ports);
    vk.CmdWriteTimestamp(recorder.reserve(0), VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, pool.get(), i);
    recorder.barrier(false);
  }
  execute(context, *recorder.finish(true));

  std::vector<uint64_t> ticks(count);
  context.check(
      vk.GetQueryPoolResults(context.device(), pool.get(), 0, count, std::span(ticks).size_bytes(),
                             ticks.data(), sizeof(uint64_t),
                             VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
      "vkGetQueryPoolResults");
  const double period = context.adapter().properties.limits.timestampPeriod * 1e-9;
  std::vector<double> seconds(count - 1);
  for (size_t i = 0; i < seconds.size(); ++i) {
    seconds[i] =
        static_cast<double>((ticks[i + 1] - ticks[i]) & (UINT64_MAX >> (64 - bits))) * period;
  }
  return seconds;
}

std::string Schedule::describe() const {
  std::string lines;
  for (const Step& step : plan_.steps) {
    const Kernel& work = kernel(step);
    lines += text("wave {}: {} -> {}{} [{}, {} groups]\n", step.wave, work.name, step.output.dtype,
                  step.output.shape, work.variant, work.groups);
  }
  return lines;
}

}  // namespace dmlx::vulkan
