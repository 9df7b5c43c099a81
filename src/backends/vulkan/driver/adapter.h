// A physical device: what it offers, and which of that dmlx turns on.
#pragma once

#include <string_view>
#include <vector>

#include "backends/vulkan/capabilities.h"
#include "backends/vulkan/driver/instance.h"
#include "backends/vulkan/driver/matrix2.h"

namespace dmlx::vulkan {

inline constexpr uint32_t kAmd = 0x1002;
inline constexpr uint32_t kIntel = 0x8086;

enum class FloatMode : uint8_t { KeepDenormals, KeepSpecialValues, RoundToEven };

struct Features {
  VkPhysicalDeviceFeatures2 v10{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  VkPhysicalDeviceVulkan11Features v11{.sType =
                                           VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES};
  VkPhysicalDeviceVulkan12Features v12{.sType =
                                           VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceVulkan13Features v13{.sType =
                                           VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES};
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrix{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR};
  Matrix2Features matrix2;

  // Links the structures for one call.
  VkPhysicalDeviceFeatures2* chain(bool with_matrix, bool with_matrix2);
};

struct Adapter {
  VkPhysicalDevice handle = nullptr;
  DeviceInfo info;
  Capabilities capabilities;
  Features features;
  std::vector<VkExtensionProperties> extensions;
  VkPhysicalDeviceProperties properties = {};
  VkPhysicalDeviceVulkan11Properties v11{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES};
  VkPhysicalDeviceVulkan12Properties v12{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  VkPhysicalDeviceVulkan13Properties v13{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES};
  VkPhysicalDeviceMemoryProperties memory = {};
  uint32_t queue_family = 0;
  uint32_t timestamp_bits = 0;

  bool has_extension(std::string_view name) const;
  bool can_require_subgroup_size() const;
  // Whether a shader can ask for this mode for floats of 16, 32 or 64 bits.
  bool has_mode(FloatMode mode, uint32_t width) const;
};

// The usable adapters, best first. Throws ErrorKind::Device, with the cause, when there is none.
std::vector<Adapter> find_adapters(const Instance& instance);

}  // namespace dmlx::vulkan
