// Shows synchronization validation what kernels read and write: see shaders/witness.slang.
#pragma once

#include <vector>

#include "backends/vulkan/device.h"

namespace dmlx::vulkan {

class Witness {
 public:
  explicit Witness(Device& device);

  void record(VkCommandBuffer commands, const Location& start, int64_t bytes, bool writes) const;

 private:
  const Device& device_;
  std::vector<PipelinePtr> pipelines_;  // the reader, then the writer
};

}  // namespace dmlx::vulkan
