// Turns a row-major index into an element offset. Axes that continue one another are merged.
#pragma once

#include "tensor_desc.h"

namespace dmlx::cpu {

class Indexer {
 public:
  Indexer() = default;
  Indexer(const Shape& shape, const Strides& strides, size_t axes);

  int64_t offset(int64_t index) const;
  // Whether all elements are `stride()` apart; if not, `run(index)` of them are, from `index` on.
  bool is_even() const { return outer_.empty(); }
  int64_t stride() const { return inner_.stride; }
  int64_t run(int64_t index) const { return inner_.size - index % inner_.size; }

 private:
  struct Axis {
    int64_t size;
    int64_t stride;
  };
  Axis inner_ = {1, 0};
  std::vector<Axis> outer_;  // fastest first
};

}  // namespace dmlx::cpu
