// The weights of a quantised product, packed as the kernels read them.
#pragma once

#include "backends/cpu/task.h"

namespace dmlx::cpu {

class QuantizedWeights {
 public:
  // `step` is a QuantizedMatMul, whose levels, scales and zero points are constants.
  QuantizedWeights(Builder& builder, const Step& step);

  int64_t group() const { return layout_.group; }  // a multiple of kQuantizedGranule
  int64_t groups() const { return layout_.groups; }
  QuantizedPanel panel(int64_t column) const;  // takes the panel's first column

  // Found while packing, and kept at the start of the packed bytes.
  struct Layout {
    int64_t panel;
    int64_t group;
    int64_t groups;
    bool has_nibbles;
    DType scale_type;
    bool shares_zero;
    float zero;

    int64_t scale_bytes() const { return panel * (scale_type == DType::Float32 ? 4 : 2); }
    int64_t header_bytes() const { return scale_bytes() * (shares_zero ? 1 : 2); }
    int64_t group_bytes() const { return header_bytes() + panel * group / (has_nibbles ? 2 : 1); }
    int64_t offset(int64_t column) const {
      return kHostAlignment + column / panel * groups * group_bytes();
    }
  };

 private:
  Layout layout_ = {};
  const std::byte* data_ = nullptr;
};

}  // namespace dmlx::cpu
