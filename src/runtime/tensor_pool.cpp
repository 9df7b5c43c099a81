#include "runtime/tensor_pool.h"

#include <algorithm>

namespace dmlx {

Tensor TensorPool::allocate(const Device& device, DType dtype, const Shape& shape) {
  constexpr int64_t kLeastPooled = 64 << 10;
  constexpr int64_t kMostSlack = 16 << 20;
  check_shape(shape, dtype);
  const int64_t bytes = element_count(shape) * item_size(dtype);
  if (device.info().type != DeviceType::Cpu || bytes < kLeastPooled) return {device, dtype, shape};
  const auto is_free = [](const auto& block) { return block.second.use_count() == 1; };
  auto block = std::find_if(blocks_.lower_bound(bytes), blocks_.end(), is_free);
  if (block == blocks_.end()) {
    // A block that is too small makes way, so that the pool follows the largest sizes alone.
    const auto smaller = std::find_if(blocks_.rbegin(), blocks_.rend(), is_free);
    if (smaller != blocks_.rend()) blocks_.erase(std::prev(smaller.base()));
    const int64_t capacity = bytes + std::min(bytes / 2, kMostSlack);
    block = blocks_.emplace(capacity, allocate_pages(capacity));
  }
  return Tensor::over(device, dtype, shape, block->second);
}

}  // namespace dmlx
