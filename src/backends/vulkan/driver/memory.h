// A device's heaps, and the way between them and ordinary host memory.
#pragma once

#include <functional>
#include <mutex>

#include "backends/vulkan/driver/heap.h"

namespace dmlx::vulkan {

// memcpy, on several threads when that pays. `on_progress` is called on the caller's thread, with
// how many bytes from the start are done.
void copy_on_host(std::byte* destination, const std::byte* source, int64_t bytes,
                  const std::function<void(int64_t)>& on_progress = {});

class Memory {
 public:
  explicit Memory(Context& context)
      : context_(context), device_(context, MemoryKind::Device), host_(context, MemoryKind::Host) {}

  Allocation allocate(MemoryKind kind, int64_t bytes) {
    return (kind == MemoryKind::Device ? device_ : host_).allocate(bytes);
  }
  void write(const Location& destination, const std::byte* source, int64_t bytes);
  void read(std::byte* destination, const Location& source, int64_t bytes);

 private:
  // Passes `bytes` through the staging buffer, a piece at a time.
  void stage(int64_t bytes, const std::function<void(int64_t start, int64_t size)>& transfer);
  void copy_on_device(const Location& destination, const Location& source, int64_t bytes);

  Context& context_;
  Heap device_;
  Heap host_;
  std::mutex staging_mutex_;
  Allocation staging_;
};

}  // namespace dmlx::vulkan
