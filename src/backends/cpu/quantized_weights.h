// The weights of a quantised product, packed as the kernels read them.
#pragma once

#include "backends/cpu/task.h"

namespace dmlx::cpu {

class QuantizedWeights {
 public:
  // `step` is a QuantizedMatMul, whose levels, scales and zero points are constants.
  QuantizedWeights(Builder& builder, const Step& step);

  int64_t group() const { return group_; }  // a multiple of kQuantizedGranule
  int64_t groups() const { return groups_; }
  // These two take a panel's first column.
  QuantizedPanel panel(int64_t column) const;
  // Of each column's levels less its zero point. Only a product of integers has them.
  const int32_t* column_sums(int64_t column) const;

 private:
  // Found while packing, and kept at the start of the packed bytes.
  struct Format {
    bool has_nibbles;
    bool shares_zero;
  };

  int64_t line_bytes() const { return 4 * panel_; }
  int64_t group_bytes() const;
  int64_t offset(int64_t column) const;
  Weight pack(Builder& builder, const Step& step, const std::byte* level_bytes);

  int64_t panel_;
  int64_t group_;
  int64_t groups_;
  bool has_sums_;
  Format format_ = {};
  const std::byte* data_ = nullptr;
};

}  // namespace dmlx::cpu
