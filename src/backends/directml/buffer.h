// A Tensor's memory.
#pragma once

#include "backends/backend.h"
#include "backends/directml/gpu.h"
#include "base/bytes.h"

namespace dmlx::directml {

// It starts as zeros, but is cleared only if something reads it before anything has written it.
class DeviceBuffer final : public Buffer {
 public:
  DeviceBuffer(Gpu& gpu, int64_t bytes)
      : gpu_(gpu), bytes_(bytes), memory_(gpu.tensors.allocate(round_up(bytes, 4))) {}  // rule 20

  void write(const std::byte* source) override {
    const auto lock = gpu_.context.lock();
    gpu_.write(memory_.part(0, bytes_), source);
    mark_written();
  }
  void read(std::byte* destination) override {
    clear_if_unwritten();
    gpu_.read(memory_.part(0, bytes_), destination);
  }

  const Allocation& memory() const { return memory_; }
  void mark_written() { written_ = true; }  // under the context's lock
  void clear_if_unwritten() {
    const auto lock = gpu_.context.lock();
    if (!written_) write(nullptr);
  }

 private:
  Gpu& gpu_;
  int64_t bytes_;
  Allocation memory_;
  bool written_ = false;
};

}  // namespace dmlx::directml
