#include "backends/vulkan/kernel_set.h"

#include <set>

#include "base/interrupt.h"

namespace dmlx::vulkan {

KernelSet::KernelSet(Device& device, Lowered lowered)
    : device_(device), lowered_(std::move(lowered)) {
  upload_weights();
  std::vector<const Shader*> shaders;
  shaders.reserve(kernels().size());
  for (const Kernel& kernel : kernels()) shaders.push_back(&kernel.shader);
  pipelines_ = device.pipelines.build(shaders);
  for (Kernel& kernel : lowered_.kernels) {
    parameters_.push_back(kernel.shader.parameters());
    kernel.shader = {};
  }
  if (device.context.has_witness()) witness_.emplace(device);
}

void KernelSet::upload_weights() {
  weights_.resize(storages().size());
  std::set<const Location*> counted;
  const auto upload = [&](const SymbolicView& view) {
    const ConstantPtr& constant = storages()[view.storage].constant;
    if (!constant || weights_[view.storage]) return;
    check_interrupt();
    weights_[view.storage] = device_.weights.get(constant->fingerprint(), [&] {
      Allocation weight = device_.memory.allocate(MemoryKind::Device, constant->size());
      device_.memory.write(*weight, constant->load().get(), constant->size());
      return weight;
    });
    if (counted.insert(weights_[view.storage].get()).second) weight_bytes_ += constant->size();
  };
  for (const Kernel& kernel : kernels()) for_each_read(kernel.step, upload);
  for (SymbolicStorage& storage : lowered_.storages) storage.constant.reset();
}

}  // namespace dmlx::vulkan
