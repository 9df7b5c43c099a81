#include "backends/vulkan/workspace.h"

#include <algorithm>

namespace dmlx::vulkan {
namespace {

constexpr int64_t kMostSlack = int64_t{64} << 20;

}  // namespace

// Growing by a half spares a stream of ever larger sizes most of the moves.
const Allocation& DeviceWorkspace::reserve(Block& block, MemoryKind kind, int64_t bytes) {
  if (block.memory && bytes <= block.capacity) return block.memory;
  int64_t capacity = bytes;
  if (block.memory) {
    const int64_t limit = device_.context.adapter().info.max_allocation.value_or(0);
    const int64_t roomy = bytes + std::min(bytes / 2, kMostSlack);
    if (roomy + kAlignment <= limit) capacity = roomy;
    ++moves_;
    block = {};  // first, as there may not be room for both
  }
  block = {device_.memory.allocate(kind, capacity), capacity};
  return block.memory;
}

}  // namespace dmlx::vulkan
