// A lowered plan made ready on a device: its pipelines and weights, which all its sizes share.
#pragma once

#include <optional>
#include <vector>

#include "backends/vulkan/device.h"
#include "backends/vulkan/lowering/lower.h"
#include "backends/vulkan/witness.h"

namespace dmlx::vulkan {

class KernelSet {
 public:
  KernelSet(Device& device, Lowered lowered);

  Device& device() const { return device_; }
  bool is_general() const { return lowered_.is_general; }
  const std::vector<SymbolicStorage>& storages() const { return lowered_.storages; }
  const std::vector<Decision>& decisions() const { return lowered_.decisions; }
  const std::vector<Kernel>& kernels() const { return lowered_.kernels; }  // without their shaders
  VkPipeline pipeline(size_t kernel) const { return pipelines_[kernel].get(); }
  const Sizes& parameters(size_t kernel) const { return parameters_[kernel]; }
  const Location& weight(StorageId id) const { return *weights_[id]; }
  int64_t weight_bytes() const { return weight_bytes_; }
  const Witness* witness() const { return witness_ ? &*witness_ : nullptr; }

 private:
  void build_pipelines();

  Device& device_;
  Lowered lowered_;
  std::vector<PipelinePtr> pipelines_;
  std::vector<Sizes> parameters_;
  std::vector<Allocation> weights_;
  int64_t weight_bytes_ = 0;
  std::optional<Witness> witness_;
};

}  // namespace dmlx::vulkan
