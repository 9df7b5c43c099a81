// Memory for the values that pass between a program's stages.
#pragma once

#include "device.h"

namespace dmlx {

// A GPU's heap reuses its memory by itself. The host's gives large blocks back to the system, and
// faulting their pages in again on each call would cost more than filling them.
class TensorPool {
 public:
  Tensor allocate(const Device& device, DType dtype, const Shape& shape);

 private:
  std::multimap<int64_t, Bytes> blocks_;  // by capacity; free while nothing else holds them
};

}  // namespace dmlx
