#include "backends/vulkan/tuner.h"

#include <algorithm>

#include "backends/vulkan/compiler/disk_cache.h"
#include "backends/vulkan/schedule.h"

namespace dmlx::vulkan {
namespace {

constexpr int kTrials = 5;

// A plan of `count` copies of the step, whose tensors, but for the weights, are inputs and outputs.
SymbolicPlan isolated(const SymbolicPlan& plan, SymbolicStep step, size_t count) {
  SymbolicPlan trial;
  const auto adopt = [&](SymbolicView& view, StorageKind kind) {
    SymbolicStorage storage = plan.storages[view.storage];
    if (!storage.constant) storage.kind = kind;
    storage.position = 0;
    storage.bytes = hint(storage.bytes);
    view.storage = static_cast<StorageId>(trial.storages.size());
    trial.storages.push_back(storage);
  };
  for (SymbolicView& view : step.operands) adopt(view, StorageKind::Input);
  for (SymbolicView& view : step.loads) adopt(view, StorageKind::Input);
  adopt(step.output, StorageKind::Output);
  trial.steps.assign(count, step);
  return trial;
}

Fingerprint trial_key(const Device& device, const Lowered& lowered) {
  Fingerprint key = device.pipelines.driver_key().with("tuning");
  for (const Kernel& kernel : lowered.kernels) {
    key = key.with(kernel.shader.pipeline_key()).with(kernel.groups.fixed());
  }
  return key;
}

// The kernels read zeros: their times do not depend on the values.
size_t measure(Device& device, Lowered lowered, size_t count) {
  int64_t bytes = 0;
  for (const SymbolicStorage& storage : lowered.storages) {
    if (!storage.constant) bytes = std::max(bytes, storage.bytes.fixed());
  }
  const Allocation input = device.memory.allocate(MemoryKind::Device, bytes);
  const Allocation output = device.memory.allocate(MemoryKind::Device, bytes);
  device.memory.write(*input, std::vector<std::byte>(bytes).data(), bytes);
  const Schedule schedule(std::make_shared<KernelSet>(device, std::move(lowered)), {});
  const Allocation arena = device.memory.allocate(MemoryKind::Device, schedule.arena_bytes());
  const Places places{{*input}, {*output}, *arena};
  std::vector<double> best = schedule.time(places);
  for (int trial = 1; trial < kTrials; ++trial) {
    std::ranges::transform(schedule.time(places), best, best.begin(), std::ranges::min);
  }
  std::vector<double> totals(count);
  for (size_t i = 0; i < best.size(); ++i) {
    totals[schedule.kernel(schedule.dispatches()[i]).origin] += best[i];
  }
  return std::ranges::min_element(totals) - totals.begin();
}

}  // namespace

size_t fastest_variant(Device& device, const SymbolicPlan& plan, const SymbolicStep& step,
                       size_t count) {
  size_t next = 0;
  Lowered lowered = lower(isolated(plan, step, count), 0, device.context.capabilities(),
                          [&](const SymbolicPlan&, const SymbolicStep&, size_t) { return next++; });
  const Fingerprint key = trial_key(device, lowered);
  if (const auto saved = read_cached(key)) return std::stoul(*saved);
  const size_t fastest = measure(device, std::move(lowered), count);
  write_cached(key, std::to_string(fastest));
  return fastest;
}

}  // namespace dmlx::vulkan
