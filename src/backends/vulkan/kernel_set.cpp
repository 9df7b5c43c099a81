#include "backends/vulkan/kernel_set.h"

#include <set>

#include "base/interrupt.h"

namespace dmlx::vulkan {
namespace {

// A part at a time, so that the host never holds the whole of a weight that it can stream.
Allocation uploaded(Memory& memory, const Constant& constant) {
  constexpr int64_t kPartBytes = int64_t{32} << 20;
  Allocation weight = memory.allocate(MemoryKind::Device, constant.size());
  const std::shared_ptr<ByteSource> source = constant.in_parts();
  for (int64_t start = 0; start < constant.size(); start += kPartBytes) {
    const int64_t size = std::min(kPartBytes, constant.size() - start);
    memory.write(*weight + start, source->read(start, size).get(), size);
  }
  return weight;
}

}  // namespace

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
  size_t done = 0;
  const auto upload = [&](const SymbolicView& view) {
    const ConstantPtr& constant = storages()[view.storage].constant;
    if (!constant || weights_[view.storage]) return;
    check_interrupt();
    weights_[view.storage] = device_.weights.get(constant->fingerprint(), [&] {
      report_compile_progress(done, kernels().size());
      return uploaded(device_.memory, *constant);
    });
    if (counted.insert(weights_[view.storage].get()).second) weight_bytes_ += constant->size();
  };
  for (; done < kernels().size(); ++done) for_each_read(kernels()[done].step, upload);
  for (SymbolicStorage& storage : lowered_.storages) storage.constant.reset();
}

}  // namespace dmlx::vulkan
