#include "memory/suballocator.h"

#include <algorithm>

#include "base/bytes.h"

namespace dmlx {

Suballocator::Suballocator(int64_t capacity, int64_t alignment)
    : capacity_(capacity), alignment_(alignment) {
  add_free(0, capacity);
}

std::optional<int64_t> Suballocator::allocate(int64_t bytes) {
  bytes = round_up(std::max<int64_t>(bytes, 1), alignment_);
  const auto tightest = free_by_size_.lower_bound({bytes, 0});
  if (tightest == free_by_size_.end()) return std::nullopt;
  const auto [size, offset] = *tightest;
  remove_free(offset, size);
  if (size > bytes) add_free(offset + bytes, size - bytes);
  used_.emplace(offset, bytes);
  return offset;
}

void Suballocator::release(int64_t offset) {
  int64_t end = offset + used_.at(offset);
  used_.erase(offset);
  if (const auto next = free_.find(end); next != free_.end()) {
    end += next->second;
    remove_free(next->first, next->second);
  }
  if (const auto next = free_.lower_bound(offset); next != free_.begin()) {
    const auto [start, size] = *std::prev(next);
    if (start + size == offset) {
      offset = start;
      remove_free(start, size);
    }
  }
  add_free(offset, end - offset);
}

void Suballocator::add_free(int64_t offset, int64_t bytes) {
  free_.emplace(offset, bytes);
  free_by_size_.emplace(bytes, offset);
}

void Suballocator::remove_free(int64_t offset, int64_t bytes) {
  free_.erase(offset);
  free_by_size_.erase({bytes, offset});
}

}  // namespace dmlx
