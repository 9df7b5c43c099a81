#include "backends/vulkan/driver/heap.h"

#include <algorithm>
#include <set>
#include <span>

#include "base/bytes.h"
#include "base/error.h"
#include "memory/suballocator.h"

namespace dmlx::vulkan {
namespace {

constexpr int64_t kBlockBytes = int64_t{32} << 20;       // a larger request gets a block of its own
constexpr int64_t kMappedBlockBytes = int64_t{1} << 20;  // a card may have only 256 MiB of it

constexpr VkMemoryPropertyFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
constexpr VkMemoryPropertyFlags kVisible = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT;
constexpr VkMemoryPropertyFlags kCoherent = kVisible | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
constexpr VkMemoryPropertyFlags kCached = kVisible | VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
// Any other property needs a feature that dmlx leaves off.
constexpr VkMemoryPropertyFlags kOrdinary = kLocal | kCoherent | kCached;

bool has(const VkMemoryType& type, VkMemoryPropertyFlags wanted) {
  return (~type.propertyFlags & wanted) == 0 && (type.propertyFlags & ~kOrdinary) == 0;
}

bool has_type(const Adapter& adapter, VkMemoryPropertyFlags wanted) {
  return std::ranges::any_of(std::span(adapter.memory.memoryTypes, adapter.memory.memoryTypeCount),
                             [&](const VkMemoryType& type) { return has(type, wanted); });
}

// Best first. A discrete GPU does not spill into the host's memory, where it would crawl.
std::vector<VkMemoryPropertyFlags> wanted_properties(MemoryKind kind, const Capabilities& device) {
  if (kind == MemoryKind::Readback) return {kCached, kCoherent};
  if (kind == MemoryKind::Mapped) return {kLocal | kCoherent};
  if (kind == MemoryKind::Host) return {kCached | kCoherent, kCoherent};
  if (device.unified_memory) return {kLocal | kCached | kCoherent, kCached | kCoherent, kCoherent};
  if (device.type == DeviceType::Discrete) return {kLocal};
  return {kLocal, 0};
}

}  // namespace

struct Heap::Block {
  Suballocator ranges;
  Owned<VkDeviceMemory> memory;
  Owned<VkBuffer> buffer;
  Location start;
};

bool has_coherent_cache(const Adapter& adapter) { return has_type(adapter, kCached | kCoherent); }

bool has_mapped_memory(const Adapter& adapter) {
  return adapter.capabilities.type == DeviceType::Discrete && has_type(adapter, kLocal | kCoherent);
}

Heap::Heap(Context& context, MemoryKind kind) : context_(context), kind_(kind) {}
Heap::~Heap() = default;

bool Heap::is_mapped() const {
  return kind_ != MemoryKind::Device || context_.capabilities().unified_memory;
}

// The best type of each of the driver's heaps. Drivers list the plainest types first.
std::vector<uint32_t> Heap::memory_types(const VkMemoryRequirements& needs) const {
  const auto& memory = context_.adapter().memory;
  std::vector<uint32_t> types;
  std::set<uint32_t> heaps;
  for (const VkMemoryPropertyFlags wanted : wanted_properties(kind_, context_.capabilities())) {
    for (uint32_t i = 0; i < memory.memoryTypeCount; ++i) {
      const VkMemoryType& type = memory.memoryTypes[i];
      const bool fits = (needs.memoryTypeBits >> i & 1) != 0 &&
                        needs.size <= memory.memoryHeaps[type.heapIndex].size;
      if (fits && has(type, wanted) && heaps.insert(type.heapIndex).second) types.push_back(i);
    }
  }
  return types;
}

void Heap::allocate_memory(Block& block, const VkMemoryRequirements& needs) {
  const VkMemoryAllocateFlagsInfo flags{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                        .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  VkMemoryAllocateInfo info{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                            .pNext = &flags,
                            .allocationSize = needs.size};
  VkDeviceMemory memory = nullptr;
  VkResult result = VK_ERROR_OUT_OF_DEVICE_MEMORY;
  for (const uint32_t type : memory_types(needs)) {
    info.memoryTypeIndex = type;
    result = context_.vk().AllocateMemory(context_.device(), &info, nullptr, &memory);
    if (result != VK_ERROR_OUT_OF_DEVICE_MEMORY) break;
  }
  context_.check(result, text("vkAllocateMemory of {} bytes", needs.size));
  block.memory = {memory, {context_.device(), context_.vk().FreeMemory}};
  const VkMemoryType& type = context_.adapter().memory.memoryTypes[info.memoryTypeIndex];
  if (is_mapped() && !has(type, kCoherent)) block.start.incoherent = memory;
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
  allocate_memory(*block, needs);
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
  const int64_t block_bytes = kind_ == MemoryKind::Mapped ? kMappedBlockBytes : kBlockBytes;
  std::unique_lock lock(mutex_);
  for (size_t i = 0;; ++i) {
    if (i == blocks_.size()) blocks_.push_back(make_block(std::max(size, block_bytes)));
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
