#include "backends/vulkan/driver/adapter.h"

#include <algorithm>
#include <cstdlib>
#include <span>
#include <utility>

#include "backends/vulkan/driver/quirks.h"
#include "base/error.h"

namespace dmlx::vulkan {
namespace {

// `part` is a structure that extends the properties.
template <class Part>
Part read_properties(const Api& vk, const Adapter& adapter, Part part) {
  VkPhysicalDeviceProperties2 all{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                  .pNext = &part};
  vk.GetPhysicalDeviceProperties2(adapter.handle, &all);
  return part;
}

std::optional<int64_t> count_cores(const Api& vk, const Adapter& adapter) {
  if (adapter.has_extension(VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME)) {
    const VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia{
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV};
    return read_properties(vk, adapter, nvidia).shaderSMCount;
  }
  if (!adapter.has_extension(VK_AMD_SHADER_CORE_PROPERTIES_EXTENSION_NAME)) return std::nullopt;
  const auto amd =
      read_properties(vk, adapter,
                      VkPhysicalDeviceShaderCorePropertiesAMD{
                          .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_AMD});
  return int64_t{amd.shaderEngineCount} * amd.shaderArraysPerEngineCount *
         amd.computeUnitsPerShaderArray;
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

// A family that does not draw, if it has timestamps. On the one that draws, an NVIDIA H100 gives a
// core half the shared memory, and a dependent kernel takes 4 microseconds and not 2.8.
void choose_queue(const Api& vk, Adapter& adapter) {
  const auto families = enumerate<VkQueueFamilyProperties>([&](uint32_t* count, auto items) {
    vk.GetPhysicalDeviceQueueFamilyProperties(adapter.handle, count, items);
  });
  const auto merit = [](const VkQueueFamilyProperties& one) {
    return std::array{(one.queueFlags & VK_QUEUE_COMPUTE_BIT) != 0, one.timestampValidBits > 0,
                      (one.queueFlags & VK_QUEUE_GRAPHICS_BIT) == 0};
  };
  const auto family = std::ranges::max_element(families, {}, merit);
  require(family != families.end() && merit(*family)[0], ErrorKind::Device,
          "it has no compute queue");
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

int64_t fixed_subgroup_size(const Adapter& adapter) {
  const VkPhysicalDeviceVulkan13Properties& v13 = adapter.v13;
  if (!adapter.features.v13.subgroupSizeControl || !adapter.features.v13.computeFullSubgroups ||
      (adapter.v11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) == 0) {
    return 1;
  }
  // AMD's cards before RDNA have one size, and so no way to ask for it.
  if (!adapter.can_require_subgroup_size()) {
    return v13.minSubgroupSize == v13.maxSubgroupSize ? v13.minSubgroupSize : 1;
  }
  // AMD's matrix units are fastest at 32, and Intel's run at 16 only.
  const uint32_t preferred = adapter.properties.vendorID == kIntel ? 16 : 32;
  const int64_t size = std::clamp(preferred, v13.minSubgroupSize, v13.maxSubgroupSize);
  return size * v13.maxComputeWorkgroupSubgroups >= kThreads ? size : 1;
}

std::vector<Fragment> list_fragments(const Api& vk, const Adapter& adapter,
                                     VkComponentTypeKHR factors, VkComponentTypeKHR sums) {
  if (!adapter.features.matrix.cooperativeMatrix || !adapter.features.v12.shaderFloat16) return {};
  const auto shapes = enumerate(
      [&](uint32_t* count, auto items) {
        vk.GetPhysicalDeviceCooperativeMatrixPropertiesKHR(adapter.handle, count, items);
      },
      VkCooperativeMatrixPropertiesKHR{.sType =
                                           VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR});
  const auto fits = [](uint32_t size) { return size == 8 || size == 16; };
  const uint32_t deeper = factors == VK_COMPONENT_TYPE_SINT8_KHR ? 32 : 16;
  std::vector<Fragment> fragments;
  for (const auto& shape : shapes) {
    const bool usable = shape.AType == factors && shape.BType == shape.AType &&
                        shape.CType == sums && !shape.saturatingAccumulation &&
                        shape.ResultType == shape.CType && shape.scope == VK_SCOPE_SUBGROUP_KHR &&
                        fits(shape.MSize) && fits(shape.NSize) &&
                        (fits(shape.KSize) || shape.KSize == deeper);
    if (usable) fragments.push_back({shape.MSize, shape.NSize, shape.KSize});
  }
  return fragments;
}

std::optional<Fragment> largest(const std::vector<Fragment>& fragments) {
  if (fragments.empty()) return std::nullopt;
  return std::ranges::max(fragments, {}, [](const Fragment& x) { return x.m * x.n * x.k; });
}

// Vulkan leaves the layout to the driver. NVIDIA's follows the hardware's, which its PTX manual
// gives, and the first-use check turns this off if a driver does otherwise.
FragmentLayout find_layout(const Adapter& adapter, const std::vector<Fragment>& fragments) {
  const auto has = [&](Fragment shape) { return std::ranges::count(fragments, shape) > 0; };
  const bool is_known = adapter.v12.driverID == VK_DRIVER_ID_NVIDIA_PROPRIETARY &&
                        has({16, 8, 16}) && has({16, 16, 16});
  return is_known ? FragmentLayout::Known : FragmentLayout::Unknown;
}

int64_t typical_cores(DeviceType type) {
  if (type == DeviceType::Software) return 2;
  return type == DeviceType::Discrete ? 32 : 8;
}

// An integrated GPU's local heap may be a small part of the memory that it can use.
int64_t device_memory(const Adapter& adapter, DeviceType type) {
  const bool is_discrete = type == DeviceType::Discrete;
  VkDeviceSize most = 0;
  for (const VkMemoryHeap& heap :
       std::span(adapter.memory.memoryHeaps, adapter.memory.memoryHeapCount)) {
    const bool is_local = (heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0;
    if (is_local || !is_discrete) most = std::max(most, heap.size);
  }
  return static_cast<int64_t>(most);
}

Capabilities read_capabilities(const Api& vk, const Adapter& adapter,
                               std::optional<int64_t> cores) {
  const DeviceType type = device_type(adapter.properties.deviceType);
  const int64_t subgroup = fixed_subgroup_size(adapter);
  const std::string faulty = disabled_by_quirks(adapter);
  // Even asking for the shapes can crash a driver.
  const bool wants_matrices = subgroup > 1 && !disables_matrices(faulty + disabled_by_user());
  const auto fragments = [&](VkComponentTypeKHR factors, VkComponentTypeKHR sums) {
    return wants_matrices ? list_fragments(vk, adapter, factors, sums) : std::vector<Fragment>();
  };
  constexpr VkComponentTypeKHR kHalf = VK_COMPONENT_TYPE_FLOAT16_KHR;
  const std::vector<Fragment> half_shapes = fragments(kHalf, VK_COMPONENT_TYPE_FLOAT32_KHR);
  const auto halves = largest(half_shapes);
  const auto bytes = largest(fragments(VK_COMPONENT_TYPE_SINT8_KHR, VK_COMPONENT_TYPE_SINT32_KHR));
  const bool half_sums = halves && halves == largest(fragments(kHalf, kHalf));
  const Matrix2Features& matrix2 = adapter.features.matrix2;
  Capabilities capabilities{
      .type = type,
      .cores = cores.value_or(typical_cores(type)),
      .memory = device_memory(adapter, type),
      .shared_memory = adapter.properties.limits.maxComputeSharedMemorySize,
      .subgroup = subgroup,
      .fragment = halves,
      .doubles_factors = adapter.properties.vendorID == kAmd,  // RDNA 3 does
      .half_sums = half_sums,
      .matrix2 = half_sums && halves->n == halves->k && matrix2.reductions && matrix2.conversions &&
                 matrix2.per_element_operations,
      .fragment_layout = find_layout(adapter, half_shapes),
      .byte_fragment = halves ? bytes : std::nullopt,
      .integer_dot_product = adapter.features.v13.shaderIntegerDotProduct != VK_FALSE,
      .native_float16 = adapter.features.v12.shaderFloat16 &&
                        adapter.has_mode(FloatMode::RoundToEven, 16) &&
                        adapter.has_mode(FloatMode::KeepDenormals, 16),
      .float64 = adapter.features.v10.features.shaderFloat64 != VK_FALSE,
      .atomics64 = adapter.features.v12.shaderBufferInt64Atomics != VK_FALSE,
      .unified_memory = has_unified_memory(adapter)};
  if (const char* pretended = std::getenv(kEmulationVariable); pretended && halves) {
    capabilities.fragment_layout = FragmentLayout::Emulated;
    capabilities.cores = std::max(std::strtol(pretended, nullptr, 10), 1L);
  }
  disable(capabilities, faulty);
  return capabilities;
}

DeviceInfo describe(const Adapter& adapter, std::optional<int64_t> cores) {
  const auto& limits = adapter.properties.limits;
  const auto three = [](const uint32_t* sizes) {
    return std::array<int64_t, 3>{sizes[0], sizes[1], sizes[2]};
  };
  const int64_t memory = adapter.capabilities.memory;
  return {.backend = "vulkan",
          .name = adapter.properties.deviceName,
          .type = adapter.capabilities.type,
          .vendor = vendor_name(adapter.properties.vendorID),
          .driver_version = adapter.v12.driverInfo,
          .cores = cores,
          .total_memory = memory,
          .max_allocation = static_cast<int64_t>(
              std::min({adapter.v11.maxMemoryAllocationSize, adapter.v13.maxBufferSize,
                        static_cast<VkDeviceSize>(memory)})),
          .max_work_group_size = limits.maxComputeWorkGroupInvocations,
          .max_work_group_shape = three(limits.maxComputeWorkGroupSize),
          .max_work_group_count = three(limits.maxComputeWorkGroupCount),
          .local_memory = limits.maxComputeSharedMemorySize,
          .max_image_2d =
              std::array<int64_t, 2>{limits.maxImageDimension2D, limits.maxImageDimension2D},
          .unified_memory = adapter.capabilities.type != DeviceType::Discrete,
          .subgroup_size = adapter.v11.subgroupSize,
          .supports_float16 = adapter.features.v12.shaderFloat16 != VK_FALSE,
          .supports_float16_denormals = adapter.v12.shaderDenormPreserveFloat16 != VK_FALSE,
          .supports_subgroups =
              (adapter.v11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) != 0,
          .supports_int8_dot_product =
              adapter.v13.integerDotProduct4x8BitPackedSignedAccelerated != VK_FALSE,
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
  vk.GetPhysicalDeviceFeatures2(
      adapter.handle,
      adapter.features.chain(has_matrices, adapter.has_extension(kMatrix2Extension)));
  if (const auto name = missing_feature(adapter)) fail(ErrorKind::Device, "it lacks {}", *name);
  choose_queue(vk, adapter);
  vk.GetPhysicalDeviceMemoryProperties(adapter.handle, &adapter.memory);
  adapter.v11 = read_properties(vk, adapter, adapter.v11);
  adapter.v12 = read_properties(vk, adapter, adapter.v12);
  adapter.v13 = read_properties(vk, adapter, adapter.v13);
  const std::optional<int64_t> cores = count_cores(vk, adapter);
  adapter.capabilities = read_capabilities(vk, adapter, cores);
  adapter.info = describe(adapter, cores);
}

}  // namespace

VkPhysicalDeviceFeatures2* Features::chain(bool with_matrix, bool with_matrix2) {
  v10.pNext = &v11;
  v11.pNext = &v12;
  v12.pNext = &v13;
  v13.pNext = with_matrix ? &matrix : nullptr;
  matrix.pNext = with_matrix2 ? &matrix2 : nullptr;
  return &v10;
}

bool Adapter::has_extension(std::string_view name) const {
  return std::ranges::any_of(extensions,
                             [&](const auto& one) { return one.extensionName == name; });
}

bool Adapter::can_require_subgroup_size() const {
  return (v13.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0;
}

bool Adapter::has_mode(FloatMode mode, uint32_t width) const {
  // Widths that are not independent must all have the mode.
  const auto offers = [&](VkShaderFloatControlsIndependence independence, VkBool32 of16,
                          VkBool32 of32, VkBool32 of64) {
    if (independence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE) return of16 && of32 && of64;
    if (width == 32) return of32 != VK_FALSE;
    if (independence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL) return of16 && of64;
    return (width == 16 ? of16 : of64) != VK_FALSE;
  };
  if (mode == FloatMode::KeepDenormals) {
    return offers(v12.denormBehaviorIndependence, v12.shaderDenormPreserveFloat16,
                  v12.shaderDenormPreserveFloat32, v12.shaderDenormPreserveFloat64);
  }
  if (mode == FloatMode::RoundToEven) {
    return offers(v12.roundingModeIndependence, v12.shaderRoundingModeRTEFloat16,
                  v12.shaderRoundingModeRTEFloat32, v12.shaderRoundingModeRTEFloat64);
  }
  return offers(
      VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL, v12.shaderSignedZeroInfNanPreserveFloat16,
      v12.shaderSignedZeroInfNanPreserveFloat32, v12.shaderSignedZeroInfNanPreserveFloat64);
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

}  // namespace dmlx::vulkan
