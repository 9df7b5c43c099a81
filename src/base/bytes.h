// Host memory that vector loads can use.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace dmlx {

using Bytes = std::shared_ptr<std::byte>;
using ConstBytes = std::shared_ptr<const std::byte>;

inline constexpr int64_t kHostAlignment = 64;

// Uninitialised, aligned to kHostAlignment and never null. Throws ErrorKind::OutOfMemory.
Bytes allocate_bytes(int64_t size);

// As `allocate_bytes`, but on huge pages where the block is large enough and the system has them.
// They spare the TLB, and lay the block evenly over the cache's sets. Freeing such a block
// gives it back to the system at once.
Bytes allocate_pages(int64_t size);

constexpr int64_t ceil_div(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}
constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace dmlx
