// An open device with its one queue. Every other Vulkan object belongs to one, and goes before it.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <type_traits>

#include "backends/vulkan/driver/adapter.h"

namespace dmlx::vulkan {

template <class Handle>
struct Destroyer {
  VkDevice device = nullptr;
  void(GLAD_API_PTR* destroy)(VkDevice, Handle, const VkAllocationCallbacks*) = nullptr;
  void operator()(Handle handle) const { destroy(device, handle, nullptr); }
};

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Handle>>;

class Context {
 public:
  // `disabled` names capabilities to leave off, as DMLX_VULKAN_DISABLE does.
  Context(size_t adapter_index, bool validated, std::string_view disabled = {});

  const Adapter& adapter() const { return adapter_; }
  const Capabilities& capabilities() const { return adapter_.capabilities; }
  const Api& vk() const { return vk_; }
  VkDevice device() const { return device_.get(); }
  bool lost() const { return lost_; }
  // Whether a Witness should, and can, show the validation layers what kernels touch.
  bool has_witness() const { return has_witness_; }
  void require_alive() const;

  // As the free function, and remembers a lost device.
  void check(VkResult result, std::string_view call);

  // For the many pairs of functions shaped like vkCreateBuffer and vkDestroyBuffer.
  template <class Create, class Info, class Handle>
  Owned<Handle> create(std::string_view call, Create make, const Info& info,
                       void(GLAD_API_PTR* destroy)(VkDevice, Handle,
                                                   const VkAllocationCallbacks*)) {
    Handle handle = {};
    check(make(device(), &info, nullptr, &handle), call);
    return {handle, {device(), destroy}};
  }

  // Returns a ticket for `wait`. Tickets ascend from 1.
  uint64_t submit(std::span<const VkCommandBuffer> commands);
  void wait(uint64_t ticket);
  bool has_reached(uint64_t ticket);

  VkCommandPool command_pool() const { return command_pool_.get(); }
  // Held to allocate, record or free the pool's command buffers.
  std::mutex& command_mutex() { return command_mutex_; }

 private:
  struct DeviceDestroyer {
    PFN_vkDestroyDevice destroy;
    void operator()(VkDevice device) const { destroy(device, nullptr); }
  };

  void open_device(const Instance& instance);

  Adapter adapter_;
  bool has_witness_ = false;
  Api vk_ = {};
  std::unique_ptr<VkDevice_T, DeviceDestroyer> device_;
  Owned<VkSemaphore> timeline_;
  Owned<VkCommandPool> command_pool_;
  VkQueue queue_ = nullptr;
  uint64_t last_ticket_ = 0;
  std::mutex queue_mutex_;
  std::mutex command_mutex_;
  std::atomic<bool> lost_ = false;
};

}  // namespace dmlx::vulkan
