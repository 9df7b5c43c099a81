// Hands out ranges of one device heap. It knows offsets only, and is not thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace dmlx {

class Suballocator {
 public:
  // Offsets are multiples of `alignment`, and sizes are rounded up to one.
  Suballocator(int64_t capacity, int64_t alignment);

  // The offset of the tightest free range that fits.
  std::optional<int64_t> allocate(int64_t bytes);
  void release(int64_t offset);

  bool empty() const { return used_.empty(); }
  int64_t capacity() const { return capacity_; }

 private:
  void add_free(int64_t offset, int64_t bytes);
  void remove_free(int64_t offset, int64_t bytes);

  int64_t capacity_;
  int64_t alignment_;
  std::map<int64_t, int64_t> used_;  // offset to size, as is `free_`
  std::map<int64_t, int64_t> free_;
  std::set<std::pair<int64_t, int64_t>> free_by_size_;
};

}  // namespace dmlx
