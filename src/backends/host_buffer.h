// A Buffer in the host's own memory.
#pragma once

#include <cstring>

#include "backends/backend.h"
#include "base/bytes.h"

namespace dmlx {

class HostBuffer final : public Buffer {
 public:
  HostBuffer(Bytes data, int64_t bytes) : data_(std::move(data)), bytes_(bytes) {}

  void write(const std::byte* source) override {
    if (bytes_ > 0) std::memmove(data_.get(), source, bytes_);
  }
  void read(std::byte* destination) override {
    if (bytes_ > 0) std::memmove(destination, data_.get(), bytes_);
  }
  std::byte* host_memory() override { return data_.get(); }

 private:
  Bytes data_;
  int64_t bytes_;
};

}  // namespace dmlx
