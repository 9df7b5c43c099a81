// A device's heaps, and the way between them and ordinary host memory.
#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "backends/vulkan/driver/heap.h"
#include "base/thread_pool.h"

namespace dmlx::vulkan {

class Memory {
 public:
  explicit Memory(Context& context);

  Allocation allocate(MemoryKind kind, int64_t bytes);
  // Device memory for a Tensor. The host reaches a tiny one, such as a token, without a submission.
  Allocation allocate_tensor(int64_t bytes);
  void write(const Location& destination, const std::byte* source, int64_t bytes);
  // `source` lies a multiple of kAlignment into an allocation.
  void read(std::byte* destination, const Location& source, int64_t bytes);

 private:
  using Transfer = std::function<void(const Location& staging, int64_t start, int64_t size)>;

  MemoryKind heap_for(MemoryKind kind) const;
  // Passes `bytes` through a staging buffer, a piece at a time.
  void through_staging(MemoryKind kind, int64_t bytes, const Transfer& transfer);
  void copy_on_host(std::byte* destination, const std::byte* source, int64_t bytes);
  void copy_on_device(const Location& destination, const Location& source, int64_t bytes);

  Context& context_;
  Heap device_;
  Heap host_;
  Heap readback_;
  Heap mapped_;
  ThreadPool copiers_;
  std::mutex staging_mutex_;
  std::map<MemoryKind, Allocation> staging_;
};

}  // namespace dmlx::vulkan
