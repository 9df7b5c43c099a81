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
  bool rounded = false;
};

using WeightStore = WeightCache<const Weight>;

}  // namespace dmlx::cpu
