#include "backends/vulkan/kernel_set.h"

#include <atomic>
#include <map>

#include "backends/vulkan/parallel.h"
#include "base/interrupt.h"

namespace dmlx::vulkan {
namespace {

constexpr int64_t kBytesPerUploader = 4 << 20;
constexpr size_t kMostUploaders = 4;  // each may hold a whole weight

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
    : device_(device), lowered_(std::move(lowered)), weights_(storages().size()) {
  std::map<Fingerprint, std::vector<StorageId>> holders;
  std::vector<const Constant*> constants;
  for (const Kernel& kernel : kernels()) {
    for_each_read(kernel.step, [&](const SymbolicView& view) {
      const ConstantPtr& constant = storages()[view.storage].constant;
      if (!constant) return;
      const auto [entry, is_new] = holders.try_emplace(constant->fingerprint());
      entry->second.push_back(view.storage);
      if (!is_new) return;
      constants.push_back(constant.get());
      weight_bytes_ += constant->size();
    });
  }

  // The weights go up while the shaders compile.
  std::atomic<size_t> done = 0;
  std::atomic<bool> has_uploaded = false;
  const auto upload = [&](size_t index) {
    const Constant& constant = *constants[index];
    const Allocation weight = device.weights.get(constant.fingerprint(), [&] {
      has_uploaded = true;
      return uploaded(device.memory, constant);
    });
    for (const StorageId id : holders.at(constant.fingerprint())) weights_[id] = weight;
    ++done;
  };
  const auto report = [&] {
    has_uploaded ? report_compile_progress(done, constants.size()) : check_interrupt();
  };
  const size_t threads = std::min<size_t>(1 + weight_bytes_ / kBytesPerUploader, kMostUploaders);
  parallel_for(constants.size(), threads, upload, report, [&] { build_pipelines(); });
  for (SymbolicStorage& storage : lowered_.storages) storage.constant.reset();
  if (device.context.has_witness()) witness_.emplace(device);
}

void KernelSet::build_pipelines() {
  std::vector<const Shader*> shaders;
  shaders.reserve(kernels().size());
  for (const Kernel& kernel : kernels()) shaders.push_back(&kernel.shader);
  pipelines_ = device_.pipelines.build(shaders);
  for (Kernel& kernel : lowered_.kernels) {
    parameters_.push_back(kernel.shader.parameters());
    kernel.shader = {};
  }
}

}  // namespace dmlx::vulkan
