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
  std::byte* host = nullptr;  // null where the host cannot see it

  Location operator+(int64_t bytes) const {
    return {buffer, offset + bytes, address + bytes, host ? host + bytes : nullptr};
  }
};

// Gives its range back when the last copy goes, which must be before the heap does.
using Allocation = std::shared_ptr<const Location>;

enum class MemoryKind : uint8_t { Device, Host };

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
  uint32_t memory_type(uint32_t allowed_types) const;
  void release(Block* block, int64_t offset);

  Context& context_;
  MemoryKind kind_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Block>> blocks_;
};

}  // namespace dmlx::vulkan
