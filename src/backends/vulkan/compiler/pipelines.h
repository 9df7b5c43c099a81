// Compute pipelines, built in parallel and shared by a device's programs.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "backends/vulkan/compiler/shader.h"
#include "backends/vulkan/driver/context.h"

namespace dmlx::vulkan {

// The push constants, as shaders/arguments.slang declares them. Vulkan promises 128 bytes.
struct Arguments {
  VkDeviceAddress output;
  std::array<VkDeviceAddress, 4> operands;
  std::array<VkDeviceAddress, kMostLoads> loads;
  VkDeviceAddress parameters;
  int32_t first_group;
  int32_t count;
};

using PipelinePtr = std::shared_ptr<VkPipeline_T>;

class Pipelines {
 public:
  explicit Pipelines(Context& context);

  VkPipelineLayout layout() const { return layout_.get(); }
  // One for each shader. Reports progress, and checks for an interrupt.
  std::vector<PipelinePtr> build(std::span<const Shader* const> shaders);
  // Changes with the adapter and its driver.
  const Fingerprint& driver_key() const { return driver_key_; }

 private:
  PipelinePtr find(const Fingerprint& key);
  void remember(const Fingerprint& key, const PipelinePtr& pipeline);
  PipelinePtr create(const Shader& shader, std::string_view spirv);
  Owned<VkPipeline> link(const Shader& shader, VkShaderModule module, VkPipelineCache cache);

  Context& context_;
  Owned<VkDescriptorSetLayout> witness_set_;
  Owned<VkPipelineLayout> layout_;
  Fingerprint driver_key_;
  std::mutex mutex_;
  std::map<Fingerprint, std::weak_ptr<VkPipeline_T>> known_;
  std::deque<PipelinePtr> recent_;  // these outlive their programs
};

}  // namespace dmlx::vulkan
