// VK_NV_cooperative_matrix2, which is newer than the registry that glad brings.
#pragma once

#include <glad/vulkan.h>

namespace dmlx::vulkan {

inline constexpr const char* kMatrix2Extension = "VK_NV_cooperative_matrix2";

// VkPhysicalDeviceCooperativeMatrix2FeaturesNV
struct Matrix2Features {
  int32_t type = 1000593000;
  void* next = nullptr;
  VkBool32 work_group_scope = VK_FALSE;
  VkBool32 flexible_dimensions = VK_FALSE;
  VkBool32 reductions = VK_FALSE;
  VkBool32 conversions = VK_FALSE;
  VkBool32 per_element_operations = VK_FALSE;
  VkBool32 tensor_addressing = VK_FALSE;
  VkBool32 block_loads = VK_FALSE;
};

}  // namespace dmlx::vulkan
