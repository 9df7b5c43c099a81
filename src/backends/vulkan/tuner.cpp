#include "backends/vulkan/tuner.h"

#include <algorithm>

#include "backends/vulkan/compiler/disk_cache.h"
#include "backends/vulkan/schedule.h"

namespace dmlx::vulkan {
namespace {

constexpr int kTrials = 5;

// A plan of `count` copies of the step, whose tensors, but for the weights, are inputs and outputs.
Plan isolated(const Plan& plan, Step step, size_t count) {
  Plan trial;
  const auto adopt = [&](View& view, Storage::Kind kind) {
    Storage storage = plan.storages[view.storage];
    if (!storage.constant) storage.kind = kind;
    storage.position = 0;
    view.storage = static_cast<StorageId>(trial.storages.size());
    trial.storages.push_back(storage);
  };
  for (View& view : step.operands) adopt(view, Storage::Kind::Input);
  for (View& view : step.loads) adopt(view, Storage::Kind::Input);
  adopt(step.output, Storage::Kind::Output);
  trial.steps.assign(count, step);
  return trial;
}

Fingerprint trial_key(const Device& device, const Lowered& lowered) {
  Fingerprint key = device.pipelines.driver_key().with("tuning");
  for (const Kernel& kernel : lowered.kernels) {
    key = key.with(kernel.shader.pipeline_key()).with(kernel.groups);
  }
  return key;
}

// The kernels read zeros: their times do not depend on the values.
size_t measure(Device& device, Lowered lowered, size_t count) {
  int64_t bytes = 0;
  for (const Storage& storage : lowered.plan.storages) {
    if (!storage.constant) bytes = std::max(bytes, storage.bytes);
  }
  const Allocation input = device.memory.allocate(MemoryKind::Device, bytes);
  const Allocation output = device.memory.allocate(MemoryKind::Device, bytes);
  device.memory.write(*input, std::vector<std::byte>(bytes).data(), bytes);
  const Schedule schedule(device, std::move(lowered));
  std::vector<double> best = schedule.time({{*input}, {*output}});
  for (int trial = 1; trial < kTrials; ++trial) {
    std::ranges::transform(schedule.time({{*input}, {*output}}), best, best.begin(),
                           std::ranges::min);
  }
  std::vector<double> totals(count);
  for (size_t i = 0; i < best.size(); ++i) {
    totals[schedule.kernel(schedule.plan().steps[i]).origin] += best[i];
  }
  return std::ranges::min_element(totals) - totals.begin();
}

}  // namespace

size_t fastest_variant(Device& device, const Plan& plan, const Step& step, size_t count) {
  size_t next = 0;
  Lowered lowered = lower(isolated(plan, step, count), device.context.capabilities(),
                          [&](const Plan&, const Step&, size_t) { return next++; });
  const Fingerprint key = trial_key(device, lowered);
  if (const auto saved = read_cached(key)) return std::stoul(*saved);
  const size_t fastest = measure(device, std::move(lowered), count);
  write_cached(key, std::to_string(fastest));
  return fastest;
}

}  // namespace dmlx::vulkan
