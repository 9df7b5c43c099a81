#include "backends/vulkan/workspace.h"

#include <algorithm>

namespace dmlx::vulkan {
namespace {

constexpr int64_t kMostSlack = int64_t{64} << 20;

}  // namespace

// New memory from the driver takes as long as several small calls, so a block that grows doubles.
const Allocation& DeviceWorkspace::reserve(Block& block, MemoryKind kind, int64_t bytes) {
  if (block.memory && bytes <= block.capacity && block.has_room == wants_room_) return block.memory;
  int64_t capacity = std::max(bytes, block.capacity);
  const int64_t roomy = capacity + std::min(capacity, kMostSlack);
  const int64_t limit = device_.context.adapter().info.max_allocation.value_or(0);
  if (wants_room_ && roomy + kAlignment <= limit) capacity = roomy;
  if (block.memory) ++moves_;
  block = {};  // first, as there may not be memory for both
  block = {device_.memory.allocate(kind, capacity), capacity, wants_room_};
  return block.memory;
}

}  // namespace dmlx::vulkan
