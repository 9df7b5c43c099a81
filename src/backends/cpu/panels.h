// The right operand of a matrix product, cut into panels of `Kernels::panel` columns. Each panel
// lies packed, so that the kernel reads it as one stream.
#pragma once

#include <functional>

#include "backends/cpu/task.h"

namespace dmlx::cpu {

struct PanelLayout {
  int64_t matrices;
  int64_t depth;
  int64_t columns;
  int64_t panel;
  int64_t lanes;
  DType dtype = DType::Float32;

  int64_t item_bytes() const { return dtype == DType::Float32 ? 4 : 2; }
  // The last panel is filled up with zeros to whole vectors, or in a 16-bit type to its full width.
  int64_t padded_columns() const {
    return (columns + granule() - 1) & -granule();  // both granules are powers of two
  }
  // These two take a panel's first column.
  int64_t width(int64_t column) const { return std::min(panel, padded_columns() - column); }
  int64_t offset(int64_t matrix, int64_t column) const {
    return (matrix * padded_columns() + column) * depth * item_bytes();
  }
  int64_t bytes() const { return offset(matrices, 0); }

 private:
  int64_t granule() const { return dtype == DType::Float32 ? lanes : panel; }
};

// Copies `columns` columns into rows of `width` floats, and zeros the rest of each row.
void pack_rows(const Kernels& kernels, float* to, int64_t width, const float* from,
               Strides2 strides, int64_t rows, int64_t columns);

class Panels {
 public:
  struct Request {
    const float* source;  // the view's first element
    int64_t matrix;
    int64_t column;
    int64_t columns;
    float* panel;
    int64_t width;
  };
  // Writes every row of one panel. It runs on the pool's threads.
  using Fill = std::function<void(const Request&)>;

  // A constant is packed now, under the name `arrangement`, and kept in 16 bits where that loses
  // nothing or the program asks for half precision. Any other view is packed by `prepare`.
  Panels(Builder& builder, const View& source, std::string_view arrangement, int64_t matrices,
         int64_t depth, int64_t columns, Fill fill);

  const PanelLayout& layout() const { return layout_; }
  bool is_constant() const { return constant_ != nullptr; }
  void prepare(const Frame& frame) const;
  const std::byte* data(const Frame& frame) const {
    return is_constant() ? constant_ : frame.at(workspace_);
  }

 private:
  PanelLayout layout_;
  Fill fill_;
  const std::byte* constant_ = nullptr;
  Place source_;
  Place workspace_;
};

}  // namespace dmlx::cpu
