#include "backends/cpu/indexer.h"

#include "plan/layout.h"

namespace dmlx::cpu {

Indexer::Indexer(const Shape& shape, const Strides& strides, size_t axes) {
  View view{.storage = 0, .dtype = DType::UInt8, .shape = shape, .strides = strides};
  view.shape.resize(axes);
  merge_axes<int64_t>({&view}, 0, axes);
  if (element_count(view.shape) == 1) return;
  const size_t last = view.shape.size() - 1;
  inner_ = {view.shape[last], view.strides[last]};
  for (size_t axis = last; axis-- > 0;) outer_.push_back({view.shape[axis], view.strides[axis]});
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
