#include "backends/vulkan/driver/context.h"

#include <chrono>

#include "backends/vulkan/driver/driver_exit.h"
#include "backends/vulkan/driver/quirks.h"
#include "base/error.h"

namespace dmlx::vulkan {
namespace {

// Waking from a blocking wait costs tens of microseconds, which only longer work can absorb.
constexpr std::chrono::milliseconds kPollingTime{5};

// Only what the kernels use: some features, such as robust access, cost time.
Features wanted_features(const Adapter& adapter) {
  const Capabilities& capabilities = adapter.capabilities;
  const bool has_matrices = capabilities.fragment.has_value();
  Features wanted;
  wanted.v10.features.shaderInt16 = VK_TRUE;
  wanted.v10.features.shaderInt64 = VK_TRUE;
  wanted.v10.features.shaderFloat64 = capabilities.float64;
  wanted.v11.storageBuffer16BitAccess = VK_TRUE;
  wanted.v12.storageBuffer8BitAccess = VK_TRUE;
  wanted.v12.shaderBufferInt64Atomics = capabilities.atomics64;
  wanted.v12.shaderFloat16 = capabilities.native_float16 || has_matrices;
  wanted.v12.shaderInt8 = VK_TRUE;
  wanted.v12.timelineSemaphore = VK_TRUE;
  wanted.v12.bufferDeviceAddress = VK_TRUE;
  wanted.v12.vulkanMemoryModel = has_matrices;
  wanted.v12.vulkanMemoryModelDeviceScope = has_matrices;
  wanted.v13.subgroupSizeControl = capabilities.subgroup > 1;
  wanted.v13.computeFullSubgroups = capabilities.subgroup > 1;
  wanted.v13.shaderIntegerDotProduct = capabilities.integer_dot_product;
  wanted.v13.maintenance4 = VK_TRUE;
  wanted.matrix.cooperativeMatrix = has_matrices;
  wanted.matrix2.reductions = capabilities.matrix2;
  wanted.matrix2.conversions = capabilities.matrix2;
  wanted.matrix2.per_element_operations = capabilities.matrix2;
  return wanted;
}

}  // namespace

Context::Context(size_t adapter_index, bool validated, std::string_view disabled) {
  const Instance& instance = Instance::get(validated);
  const DriverLoading loading;
  std::vector<Adapter> adapters = find_adapters(instance);
  require(adapter_index < adapters.size(), ErrorKind::Device, "vulkan:{} is no longer present",
          adapter_index);
  adapter_ = std::move(adapters[adapter_index]);
  disable(adapter_.capabilities, disabled_by_user());
  disable(adapter_.capabilities, disabled);
  has_witness_ = validated && adapter_.has_extension(VK_KHR_PUSH_DESCRIPTOR_EXTENSION_NAME);
  open_device(instance);

  const VkSemaphoreTypeCreateInfo timeline{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                           .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
  const VkSemaphoreCreateInfo semaphore{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO,
                                        .pNext = &timeline};
  timeline_ = create("vkCreateSemaphore", vk_.CreateSemaphore, semaphore, vk_.DestroySemaphore);
  const VkCommandPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                     .queueFamilyIndex = adapter_.queue_family};
  command_pool_ =
      create("vkCreateCommandPool", vk_.CreateCommandPool, pool, vk_.DestroyCommandPool);
}

void Context::open_device(const Instance& instance) {
  const bool has_matrices = capabilities().fragment.has_value();
  std::vector<const char*> extensions;
  if (has_matrices) extensions.push_back(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME);
  if (capabilities().matrix2) extensions.push_back(kMatrix2Extension);
  if (has_witness_) extensions.push_back(VK_KHR_PUSH_DESCRIPTOR_EXTENSION_NAME);
  constexpr const char* kPortability = "VK_KHR_portability_subset";  // must be on where it exists
  if (adapter_.has_extension(kPortability)) extensions.push_back(kPortability);

  Features features = wanted_features(adapter_);
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = adapter_.queue_family,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                .pNext = features.chain(has_matrices, capabilities().matrix2),
                                .queueCreateInfoCount = 1,
                                .pQueueCreateInfos = &queue,
                                .enabledExtensionCount = static_cast<uint32_t>(extensions.size()),
                                .ppEnabledExtensionNames = extensions.data()};
  VkDevice device = nullptr;
  check(instance.api().CreateDevice(adapter_.handle, &info, nullptr, &device), "vkCreateDevice");
  vk_ = instance.load(adapter_.handle);
  device_ = {device, {vk_.DestroyDevice}};
  vk_.GetDeviceQueue(device, adapter_.queue_family, 0, &queue_);
}

void Context::check(VkResult result, std::string_view call) {
  if (result == VK_ERROR_DEVICE_LOST) lost_ = true;
  vulkan::check(result, call);
}

void Context::require_alive() const {
  require(!lost_, ErrorKind::DeviceLost, "{} was lost: open a new Device", adapter_.info.id);
}

uint64_t Context::submit(std::span<const VkCommandBuffer> commands) {
  require_alive();
  const std::scoped_lock lock(queue_mutex_);
  const uint64_t ticket = last_ticket_ + 1;
  VkSemaphore timeline = timeline_.get();
  const VkTimelineSemaphoreSubmitInfo signal{
      .sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
      .signalSemaphoreValueCount = 1,
      .pSignalSemaphoreValues = &ticket};
  const VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                          .pNext = &signal,
                          .commandBufferCount = static_cast<uint32_t>(commands.size()),
                          .pCommandBuffers = commands.data(),
                          .signalSemaphoreCount = 1,
                          .pSignalSemaphores = &timeline};
  check(vk_.QueueSubmit(queue_, 1, &info, nullptr), "vkQueueSubmit");
  return last_ticket_ = ticket;
}

bool Context::has_reached(uint64_t ticket) {
  uint64_t reached = 0;
  check(vk_.GetSemaphoreCounterValue(device(), timeline_.get(), &reached),
        "vkGetSemaphoreCounterValue");
  // Some drivers report a lost device as a counter that has run to its end.
  if (reached == UINT64_MAX) check(VK_ERROR_DEVICE_LOST, "vkGetSemaphoreCounterValue");
  return reached >= ticket;
}

void Context::wait(uint64_t ticket) {
  // A software device needs the processor that polling would burn.
  if (capabilities().type != DeviceType::Software) {
    const auto deadline = std::chrono::steady_clock::now() + kPollingTime;
    do {
      if (has_reached(ticket)) return;
    } while (std::chrono::steady_clock::now() < deadline);
  }
  VkSemaphore timeline = timeline_.get();
  const VkSemaphoreWaitInfo info{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                 .semaphoreCount = 1,
                                 .pSemaphores = &timeline,
                                 .pValues = &ticket};
  check(vk_.WaitSemaphores(device(), &info, UINT64_MAX), "vkWaitSemaphores");
  // Vulkan lets the wait succeed on a lost device, whose work never finished.
  if (!has_reached(ticket)) check(VK_ERROR_DEVICE_LOST, "vkWaitSemaphores");
}

}  // namespace dmlx::vulkan
