#include "backends/cpu/indexer.h"

namespace dmlx::cpu {

Indexer::Indexer(const Shape& shape, const Strides& strides, size_t axes) {
  for (size_t axis = axes; axis-- > 0;) {
    if (shape[axis] == 1) continue;
    Axis& last = outer_.empty() ? inner_ : outer_.back();
    if (last.size == 1) {
      last = {shape[axis], strides[axis]};
    } else if (strides[axis] == last.size * last.stride) {
      last.size *= shape[axis];
    } else {
      outer_.push_back({shape[axis], strides[axis]});
    }
  }
}

int64_t Indexer::offset(int64_t index) const {
  if (is_even()) return index * inner_.stride;
  int64_t offset = index % inner_.size * inner_.stride;
  index /= inner_.size;
  for (size_t axis = 0; axis + 1 < outer_.size(); ++axis) {
    offset += index % outer_[axis].size * outer_[axis].stride;
    index /= outer_[axis].size;
  }
  return offset + index * outer_.back().stride;
}

}  // namespace dmlx::cpu
