#include "backends/vulkan/driver/heap.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/error.h"
#include "memory/suballocator.h"

namespace dmlx::vulkan {
namespace {

constexpr int64_t kBlockBytes = int64_t{32} << 20;  // a larger request gets a block of its own

constexpr VkMemoryPropertyFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
constexpr VkMemoryPropertyFlags kMapped =
    VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
constexpr VkMemoryPropertyFlags kCached = kMapped | VK_MEMORY_PROPERTY_HOST_CACHED_BIT;

}  // namespace

struct Heap::Block {
  Suballocator ranges;
  Owned<VkDeviceMemory> memory;
  Owned<VkBuffer> buffer;
  Location start;
};

Heap::Heap(Context& context, MemoryKind kind) : context_(context), kind_(kind) {}
Heap::~Heap() = default;

bool Heap::is_mapped() const {
  return kind_ == MemoryKind::Host || context_.capabilities().unified_memory;
}

// Drivers list the types with the fewest extra properties first. Vulkan promises a coherent type
// and a local one for every buffer, so the second choice always exists.
uint32_t Heap::memory_type(uint32_t allowed_types) const {
  const auto& memory = context_.adapter().memory;
  const auto first_with = [&](VkMemoryPropertyFlags wanted) {
    uint32_t i = 0;
    while (i < memory.memoryTypeCount && ((allowed_types >> i & 1) == 0 ||
                                          (~memory.memoryTypes[i].propertyFlags & wanted) != 0)) {
      ++i;
    }
    return i;
  };
  if (!is_mapped()) return first_with(kLocal);
  const uint32_t best = first_with(kind_ == MemoryKind::Host ? kCached : kCached | kLocal);
  return best < memory.memoryTypeCount ? best : first_with(kMapped);
}

std::unique_ptr<Heap::Block> Heap::make_block(int64_t bytes) {
  const Api& vk = context_.vk();
  VkDevice device = context_.device();
  auto block = std::make_unique<Block>(Block{.ranges = Suballocator(bytes, kAlignment)});
  const VkBufferCreateInfo buffer{
      .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
      .size = static_cast<VkDeviceSize>(bytes),
      .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
               VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  block->buffer = context_.create("vkCreateBuffer", vk.CreateBuffer, buffer, vk.DestroyBuffer);
  block->start.buffer = block->buffer.get();

  VkMemoryRequirements needs = {};
  vk.GetBufferMemoryRequirements(device, block->start.buffer, &needs);
  const VkMemoryAllocateFlagsInfo flags{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                        .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  const VkMemoryAllocateInfo memory{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                    .pNext = &flags,
                                    .allocationSize = needs.size,
                                    .memoryTypeIndex = memory_type(needs.memoryTypeBits)};
  block->memory = context_.create(text("vkAllocateMemory of {} bytes", needs.size),
                                  vk.AllocateMemory, memory, vk.FreeMemory);
  context_.check(vk.BindBufferMemory(device, block->start.buffer, block->memory.get(), 0),
                 "vkBindBufferMemory");

  const VkBufferDeviceAddressInfo address{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                          .buffer = block->start.buffer};
  block->start.address = vk.GetBufferDeviceAddress(device, &address);
  if (is_mapped()) {
    void* host = nullptr;
    context_.check(vk.MapMemory(device, block->memory.get(), 0, VK_WHOLE_SIZE, 0, &host),
                   "vkMapMemory");
    // Lavapipe reports success even if its own mmap has failed.
    require(host != nullptr && reinterpret_cast<intptr_t>(host) != -1, ErrorKind::OutOfMemory,
            "cannot map {} bytes: the process is out of address space", needs.size);
    block->start.host = static_cast<std::byte*>(host);
  }
  return block;
}

Allocation Heap::allocate(int64_t bytes) {
  const DeviceInfo& info = context_.adapter().info;
  const int64_t size = round_up(std::max<int64_t>(bytes, 1), kAlignment);
  const int64_t limit = info.max_allocation.value_or(0);
  require(size <= limit, ErrorKind::OutOfMemory,
          "cannot allocate {} bytes on {}: its largest allocation is {} bytes", bytes, info.id,
          limit);
  std::unique_lock lock(mutex_);
  for (size_t i = 0;; ++i) {
    if (i == blocks_.size()) blocks_.push_back(make_block(std::max(size, kBlockBytes)));
    Block* block = blocks_[i].get();
    if (const auto offset = block->ranges.allocate(size)) {
      lock.unlock();
      return {new Location(block->start + *offset), [this, block](const Location* location) {
                release(block, location->offset);
                delete location;
              }};
    }
  }
}

// One ordinary block stays when empty, so that a loop over small tensors never calls the driver.
void Heap::release(Block* block, int64_t offset) {
  const std::scoped_lock lock(mutex_);
  block->ranges.release(offset);
  if (!block->ranges.empty()) return;
  const auto spares = std::ranges::count_if(blocks_, [](auto& one) { return one->ranges.empty(); });
  if (spares > 1 || block->ranges.capacity() > kBlockBytes) {
    std::erase_if(blocks_, [&](const auto& one) { return one.get() == block; });
  }
}

}  // namespace dmlx::vulkan
