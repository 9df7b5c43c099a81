// The arena and the staging memory that all the sizes and stages of one program share.
#pragma once

#include <map>

#include "backends/backend.h"
#include "backends/vulkan/device.h"

namespace dmlx::vulkan {

// Asking for more than a block holds replaces it, and loses what it held.
class DeviceWorkspace final : public Workspace {
 public:
  explicit DeviceWorkspace(Device& device) : device_(device) {}

  const Allocation& arena(int64_t bytes) { return reserve(arena_, MemoryKind::Device, bytes); }
  // Each input and output has its own block, as all of them together might not fit in one.
  const Location& port(MemoryKind kind, size_t index, int64_t bytes) {
    return *reserve(ports_[{kind, index}], kind, bytes);
  }
  // From now on, each block has room for a larger call than it has seen.
  void expect_other_sizes() { wants_room_ = true; }
  // When this has changed, a recording that holds no Allocation must be made again.
  int64_t moves() const { return moves_; }

 private:
  struct Block {
    Allocation memory;
    int64_t capacity = 0;
    bool has_room = false;
  };

  const Allocation& reserve(Block& block, MemoryKind kind, int64_t bytes);

  Device& device_;
  Block arena_;
  std::map<std::pair<MemoryKind, size_t>, Block> ports_;
  int64_t moves_ = 0;
  bool wants_room_ = false;
};

}  // namespace dmlx::vulkan
