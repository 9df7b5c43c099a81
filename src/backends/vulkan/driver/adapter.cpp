#include "backends/vulkan/driver/adapter.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "base/error.h"

namespace dmlx::vulkan {
namespace {

struct Properties {
  VkPhysicalDeviceVulkan11Properties v11{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES};
  VkPhysicalDeviceVulkan12Properties v12{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  VkPhysicalDeviceVulkan13Properties v13{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES};
  std::optional<int64_t> cores;
};

Properties read_properties(const Api& vk, const Adapter& adapter) {
  const auto read = [&](auto part) {
    VkPhysicalDeviceProperties2 all{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                    .pNext = &part};
    vk.GetPhysicalDeviceProperties2(adapter.handle, &all);
    return part;
  };
  Properties properties;
  properties.v11 = read(properties.v11);
  properties.v12 = read(properties.v12);
  properties.v13 = read(properties.v13);
  if (adapter.has_extension(VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME)) {
    const auto nvidia = read(VkPhysicalDeviceShaderSMBuiltinsPropertiesNV{
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV});
    properties.cores = nvidia.shaderSMCount;
  } else if (adapter.has_extension(VK_AMD_SHADER_CORE_PROPERTIES_EXTENSION_NAME)) {
    const auto amd = read(VkPhysicalDeviceShaderCorePropertiesAMD{
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_AMD});
    properties.cores = int64_t{amd.shaderEngineCount} * amd.shaderArraysPerEngineCount *
                       amd.computeUnitsPerShaderArray;
  }
  return properties;
}

// The first thing that dmlx needs and the adapter lacks.
std::optional<std::string_view> missing_feature(const Adapter& adapter) {
  const Features& has = adapter.features;
  const auto& limits = adapter.properties.limits;
  const std::pair<VkBool32, std::string_view> needs[] = {
      {has.v10.features.shaderInt16, "shaderInt16"},
      {has.v10.features.shaderInt64, "shaderInt64"},
      {has.v11.storageBuffer16BitAccess, "storageBuffer16BitAccess"},
      {has.v12.storageBuffer8BitAccess, "storageBuffer8BitAccess"},
      {has.v12.shaderInt8, "shaderInt8"},
      {std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]) >=
           kThreads,
       "work groups of 256 threads"},
      {limits.maxComputeSharedMemorySize >= 32768, "32 KiB of shared memory"},
  };
  for (const auto& [present, name] : needs) {
    if (present == VK_FALSE) return name;
  }
  return std::nullopt;
}

// The first family that computes. Its queue usually has the highest priority and timestamps.
void choose_queue(const Api& vk, Adapter& adapter) {
  const auto families = enumerate<VkQueueFamilyProperties>([&](uint32_t* count, auto items) {
    vk.GetPhysicalDeviceQueueFamilyProperties(adapter.handle, count, items);
  });
  const auto family = std::ranges::find_if(
      families, [](const auto& one) { return (one.queueFlags & VK_QUEUE_COMPUTE_BIT) != 0; });
  require(family != families.end(), ErrorKind::Device, "it has no compute queue");
  adapter.queue_family = static_cast<uint32_t>(family - families.begin());
  adapter.timestamp_bits = family->timestampValidBits;
}

DeviceType device_type(VkPhysicalDeviceType type) {
  if (type == VK_PHYSICAL_DEVICE_TYPE_CPU) return DeviceType::Software;
  return type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? DeviceType::Discrete
                                                      : DeviceType::Integrated;
}

bool has_unified_memory(const Adapter& adapter) {
  const VkMemoryPropertyFlags wanted =
      VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT | VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT |
      VK_MEMORY_PROPERTY_HOST_COHERENT_BIT | VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
  const auto* types = adapter.memory.memoryTypes;
  return adapter.properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU &&
         std::any_of(types, types + adapter.memory.memoryTypeCount,
                     [&](const auto& type) { return (~type.propertyFlags & wanted) == 0; });
}

int64_t fixed_subgroup_size(const Adapter& adapter, const Properties& properties) {
  const bool can_fix =
      adapter.features.v13.subgroupSizeControl && adapter.features.v13.computeFullSubgroups &&
      (properties.v13.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0 &&
      (properties.v11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) != 0;
  if (!can_fix) return 1;
  // AMD's matrix units are fastest at 32, and Intel's run at 16 only.
  const uint32_t preferred = adapter.properties.vendorID == 0x8086 ? 16 : 32;
  const int64_t size =
      std::clamp(preferred, properties.v13.minSubgroupSize, properties.v13.maxSubgroupSize);
  return size * properties.v13.maxComputeWorkgroupSubgroups >= kThreads ? size : 1;
}

std::optional<Fragment> find_fragment(const Api& vk, const Adapter& adapter) {
  if (!adapter.features.matrix.cooperativeMatrix || !adapter.features.v12.shaderFloat16) return {};
  const auto shapes = enumerate(
      [&](uint32_t* count, auto items) {
        vk.GetPhysicalDeviceCooperativeMatrixPropertiesKHR(adapter.handle, count, items);
      },
      VkCooperativeMatrixPropertiesKHR{.sType =
                                           VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR});
  const auto fits = [](uint32_t size) { return size == 8 || size == 16; };
  std::optional<Fragment> best;
  for (const auto& shape : shapes) {
    const bool usable = shape.AType == VK_COMPONENT_TYPE_FLOAT16_KHR &&
                        shape.BType == shape.AType &&
                        shape.CType == VK_COMPONENT_TYPE_FLOAT32_KHR &&
                        shape.ResultType == shape.CType && shape.scope == VK_SCOPE_SUBGROUP_KHR &&
                        fits(shape.MSize) && fits(shape.NSize) && fits(shape.KSize);
    const Fragment fragment{shape.MSize, shape.NSize, shape.KSize};
    if (usable && (!best || fragment.m * fragment.n * fragment.k > best->m * best->n * best->k)) {
      best = fragment;
    }
  }
  return best;
}

int64_t typical_cores(DeviceType type) {
  if (type == DeviceType::Software) return 2;
  return type == DeviceType::Discrete ? 32 : 8;
}

Capabilities read_capabilities(const Api& vk, const Adapter& adapter,
                               const Properties& properties) {
  const DeviceType type = device_type(adapter.properties.deviceType);
  const int64_t subgroup = fixed_subgroup_size(adapter, properties);
  return {.type = type,
          .cores = properties.cores.value_or(typical_cores(type)),
          .shared_memory = adapter.properties.limits.maxComputeSharedMemorySize,
          .subgroup = subgroup,
          .fragment = subgroup > 1 ? find_fragment(vk, adapter) : std::nullopt,
          .native_float16 = adapter.features.v12.shaderFloat16 &&
                            properties.v12.shaderRoundingModeRTEFloat16 &&
                            properties.v12.shaderDenormPreserveFloat16,
          .float64 = adapter.features.v10.features.shaderFloat64 != VK_FALSE,
          .atomics64 = adapter.features.v12.shaderBufferInt64Atomics != VK_FALSE,
          .unified_memory = has_unified_memory(adapter)};
}

int64_t device_memory(const VkPhysicalDeviceMemoryProperties& memory) {
  VkDeviceSize largest = 0;
  for (uint32_t i = 0; i < memory.memoryHeapCount; ++i) {
    const VkMemoryHeap& heap = memory.memoryHeaps[i];
    if ((heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0) largest = std::max(largest, heap.size);
  }
  return static_cast<int64_t>(largest);
}

DeviceInfo describe(const Adapter& adapter, const Properties& properties) {
  const auto& limits = adapter.properties.limits;
  const auto three = [](const uint32_t* sizes) {
    return std::array<int64_t, 3>{sizes[0], sizes[1], sizes[2]};
  };
  const int64_t memory = device_memory(adapter.memory);
  return {.backend = "vulkan",
          .name = adapter.properties.deviceName,
          .type = adapter.capabilities.type,
          .vendor = vendor_name(adapter.properties.vendorID),
          .driver_version = properties.v12.driverInfo,
          .cores = properties.cores,
          .total_memory = memory,
          .max_allocation = static_cast<int64_t>(
              std::min({properties.v11.maxMemoryAllocationSize, properties.v13.maxBufferSize,
                        static_cast<VkDeviceSize>(memory)})),
          .max_work_group_size = limits.maxComputeWorkGroupInvocations,
          .max_work_group_shape = three(limits.maxComputeWorkGroupSize),
          .max_work_group_count = three(limits.maxComputeWorkGroupCount),
          .local_memory = limits.maxComputeSharedMemorySize,
          .max_image_2d =
              std::array<int64_t, 2>{limits.maxImageDimension2D, limits.maxImageDimension2D},
          .unified_memory = adapter.capabilities.type != DeviceType::Discrete,
          .subgroup_size = properties.v11.subgroupSize,
          .supports_float16 = adapter.features.v12.shaderFloat16 != VK_FALSE,
          .supports_float16_denormals = properties.v12.shaderDenormPreserveFloat16 != VK_FALSE,
          .supports_subgroups =
              (properties.v11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) != 0,
          .supports_int8_dot_product =
              properties.v13.integerDotProduct4x8BitPackedSignedAccelerated != VK_FALSE,
          .supports_matrix_units = adapter.capabilities.fragment.has_value()};
}

// Throws, saying why the adapter is of no use.
void inspect(const Instance& instance, Adapter& adapter) {
  require(adapter.properties.apiVersion >= VK_API_VERSION_1_3, ErrorKind::Device,
          "dmlx needs Vulkan 1.3: update the driver");
  const Api vk = instance.load(adapter.handle);
  adapter.extensions = enumerate<VkExtensionProperties>([&](uint32_t* count, auto items) {
    vk.EnumerateDeviceExtensionProperties(adapter.handle, nullptr, count, items);
  });
  const bool has_matrices = adapter.has_extension(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME);
  vk.GetPhysicalDeviceFeatures2(adapter.handle, adapter.features.chain(has_matrices));
  if (const auto name = missing_feature(adapter)) fail(ErrorKind::Device, "it lacks {}", *name);
  choose_queue(vk, adapter);
  vk.GetPhysicalDeviceMemoryProperties(adapter.handle, &adapter.memory);
  const Properties properties = read_properties(vk, adapter);
  adapter.float_controls = properties.v12;
  adapter.capabilities = read_capabilities(vk, adapter, properties);
  adapter.info = describe(adapter, properties);
}

void disable(Capabilities& capabilities, std::string_view name) {
  if (name == "cooperative_matrix") {
    capabilities.fragment.reset();
  } else if (name == "subgroups") {
    capabilities.subgroup = 1;
    capabilities.fragment.reset();
  } else if (name == "float16") {
    capabilities.native_float16 = false;
    capabilities.fragment.reset();
  } else if (name == "float64") {
    capabilities.float64 = false;
  } else if (name == "atomics64") {
    capabilities.atomics64 = false;
  } else if (name == "unified_memory") {
    capabilities.unified_memory = false;
  } else {
    fail(ErrorKind::Value,
         "DMLX_VULKAN_DISABLE names '{}'; it takes cooperative_matrix, subgroups, float16, "
         "float64, atomics64 and unified_memory, separated by commas",
         name);
  }
}

}  // namespace

VkPhysicalDeviceFeatures2* Features::chain(bool with_matrix) {
  v10.pNext = &v11;
  v11.pNext = &v12;
  v12.pNext = &v13;
  v13.pNext = with_matrix ? &matrix : nullptr;
  return &v10;
}

bool Adapter::has_extension(std::string_view name) const {
  return std::ranges::any_of(extensions,
                             [&](const auto& one) { return one.extensionName == name; });
}

std::vector<Adapter> find_adapters(const Instance& instance) {
  const auto handles = enumerate<VkPhysicalDevice>([&](uint32_t* count, auto items) {
    instance.api().EnumeratePhysicalDevices(instance.handle(), count, items);
  });
  std::vector<Adapter> adapters;
  std::string refusals;
  for (VkPhysicalDevice handle : handles) {
    Adapter adapter{.handle = handle};
    instance.api().GetPhysicalDeviceProperties(handle, &adapter.properties);
    try {
      inspect(instance, adapter);
      adapters.push_back(std::move(adapter));
    } catch (const Error& error) {
      refusals += text("; {}: {}", adapter.properties.deviceName, error.what());
    }
  }
  require(!adapters.empty(), ErrorKind::Device,
          "the Vulkan drivers found no usable GPU: install the GPU's current driver{}", refusals);
  std::ranges::stable_sort(adapters, {}, [](const Adapter& adapter) {
    return std::pair(adapter.info.type, -adapter.info.total_memory.value_or(0));
  });
  for (size_t i = 0; i < adapters.size(); ++i) adapters[i].info.id = text("vulkan:{}", i);
  return adapters;
}

void apply_disabled_capabilities(Capabilities& capabilities) {
  const char* setting = std::getenv("DMLX_VULKAN_DISABLE");
  const std::string_view names = setting ? setting : "";
  for (size_t start = names.find_first_not_of(", "); start < names.size();) {
    const size_t end = names.find_first_of(", ", start);
    disable(capabilities, names.substr(start, end - start));
    start = names.find_first_not_of(", ", end);
  }
}

}  // namespace dmlx::vulkan
