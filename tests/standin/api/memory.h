// Poisoned memory. A large block takes up none until it is written.
#pragma once

#include <cstddef>
#include <cstdint>

namespace standin {

class Memory {
 public:
  // Throws std::bad_alloc past the limit that a test has set.
  explicit Memory(uint64_t bytes);
  ~Memory();
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  std::byte* data() const { return data_; }

 private:
  int64_t bytes_;
  std::byte* data_;
};

}  // namespace standin
