#include "backends/vulkan/witness.h"

#include <algorithm>

#include "base/bytes.h"

namespace dmlx::vulkan {
namespace {

Shader witness_shader(bool writes) {
  Shader shader;
  shader.alias("Input", "UInt32");
  shader.define("THREADS", 1);
  shader.define("WRITES", writes);
  shader.add_files({"witness"});
  return shader;
}

}  // namespace

Witness::Witness(Device& device) : device_(device) {
  const Shader reader = witness_shader(false);
  const Shader writer = witness_shader(true);
  pipelines_ = device.pipelines.build(std::array{&reader, &writer});
}

void Witness::record(VkCommandBuffer commands, const Location& start, int64_t bytes,
                     bool writes) const {
  const Api& vk = device_.context.vk();
  const int64_t limit = device_.context.adapter().properties.limits.maxStorageBufferRange;
  const VkDescriptorBufferInfo range{
      start.buffer, static_cast<VkDeviceSize>(start.offset),
      static_cast<VkDeviceSize>(std::min(round_up(bytes, 4), limit))};
  const VkWriteDescriptorSet binding{.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                     .descriptorCount = 1,
                                     .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                     .pBufferInfo = &range};
  vk.CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipelines_[writes ? 1 : 0].get());
  vk.CmdPushDescriptorSetKHR(commands, VK_PIPELINE_BIND_POINT_COMPUTE, device_.pipelines.layout(),
                             0, 1, &binding);
  const Arguments none = {};
  vk.CmdPushConstants(commands, device_.pipelines.layout(), VK_SHADER_STAGE_COMPUTE_BIT, 0,
                      sizeof(none), &none);
  vk.CmdDispatch(commands, 0, 0, 0);
}

}  // namespace dmlx::vulkan
