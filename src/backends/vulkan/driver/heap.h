// Device memory, taken from the driver in large blocks and handed out in ranges.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "backends/vulkan/driver/context.h"

namespace dmlx::vulkan {

// A place in a block, as copies, shaders and the host each name it.
struct Location {
  VkBuffer buffer = nullptr;
  int64_t offset = 0;
  VkDeviceAddress address = 0;
  std::byte* host = nullptr;            // null where the host cannot see it
  VkDeviceMemory incoherent = nullptr;  // its memory, if the host's caches may hold stale bytes

  Location operator+(int64_t bytes) const {
    return {buffer, offset + bytes, address + bytes, host ? host + bytes : nullptr, incoherent};
  }
};

// Gives its range back when the last copy goes, which must be before the heap does.
using Allocation = std::shared_ptr<const Location>;

// The host only ever reads Readback memory, and does so with Memory::read. Mapped memory is a
// discrete GPU's own, which the host reaches a word at a time.
enum class MemoryKind : uint8_t { Device, Host, Readback, Mapped };

// Whether the host has memory that is both cached and coherent.
bool has_coherent_cache(const Adapter& adapter);
bool has_mapped_memory(const Adapter& adapter);

class Heap {
 public:
  Heap(Context& context, MemoryKind kind);
  ~Heap();

  // Aligned to kAlignment. Throws ErrorKind::OutOfMemory.
  Allocation allocate(int64_t bytes);

 private:
  struct Block;

  std::unique_ptr<Block> make_block(int64_t bytes);
  bool is_mapped() const;
  std::vector<uint32_t> memory_types(const VkMemoryRequirements& needs) const;
  void allocate_memory(Block& block, const VkMemoryRequirements& needs);
  void release(Block* block, int64_t offset);

  Context& context_;
  MemoryKind kind_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Block>> blocks_;
};

}  // namespace dmlx::vulkan
