// The Vulkan loader, and the connection to it.
#pragma once

#include <glad/vulkan.h>

#include <string_view>
#include <vector>

namespace dmlx::vulkan {

using Api = GladVulkanContext;

// Throws the fitting kind of Error, with the call and the code's name, unless `result` is a
// success.
void check(VkResult result, std::string_view call);

// Vulkan's way to list things: one call for the count, and another for the items.
template <class Item, class List>
std::vector<Item> enumerate(List list, const Item& blank = {}) {
  uint32_t count = 0;
  list(&count, nullptr);
  std::vector<Item> items(count, blank);
  list(&count, items.data());
  items.resize(count);
  return items;
}

class Instance {
 public:
  // Lives as long as the process: drivers do not survive being torn down from exit handlers.
  // Throws ErrorKind::Device, saying what to install.
  static const Instance& get(bool validated);

  VkInstance handle() const { return handle_; }
  const Api& api() const { return api_; }
  // With the functions of one adapter's extensions too.
  Api load(VkPhysicalDevice adapter) const;

 private:
  explicit Instance(bool validated);
  void create(bool validated);

  PFN_vkGetInstanceProcAddr find_ = nullptr;
  VkInstance handle_ = nullptr;
  Api api_ = {};
};

}  // namespace dmlx::vulkan
