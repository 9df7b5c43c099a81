// The constants that a device holds, as they came or packed for a kernel.
#pragma once

#include "base/bytes.h"
#include "memory/weight_cache.h"
#include "tensor_desc.h"

namespace dmlx::cpu {

struct Weight {
  ConstBytes data;
  int64_t bytes;
  DType stored_as = DType::Float32;  // of packed floats
};

using WeightStore = WeightCache<const Weight>;

// As `allocate_bytes`, but on huge pages where the block is large enough and the system has them.
// They spare the TLB, and lay the block evenly over the cache's sets.
Bytes allocate_pages(int64_t size);

}  // namespace dmlx::cpu
