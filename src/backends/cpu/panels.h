// The right operand of a matrix product, cut into panels of `Kernels::panel` columns. Each panel
// lies packed, so that the kernel reads it as one stream.
#pragma once

#include "backends/cpu/indexer.h"
#include "backends/cpu/task.h"

namespace dmlx::cpu {

struct GemmShape {
  int64_t batches;
  int64_t rows;
  int64_t depth;
  int64_t columns;
};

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
  // These three take a panel's first column.
  int64_t filled(int64_t column) const { return std::min(panel, columns - column); }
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

// Where a tensor holds the elements of a stack of matrices. The rows of each come in runs of
// `run_rows`, one for each tap of a convolution.
struct Matrices {
  Indexer matrices;
  Indexer runs;
  int64_t run_rows;
  Strides2 strides;  // within a run

  // Each copies the float32 panel that starts at `column`.
  void pack(const Kernels& kernels, const PanelLayout& layout, int64_t matrix, int64_t column,
            const float* tensor, float* panel) const;
  void unpack(const Kernels& kernels, const PanelLayout& layout, int64_t matrix, int64_t column,
              const float* panel, float* tensor) const;
};

class Panels {
 public:
  // A constant is packed now, under the name `arrangement`, and kept in 16 bits where that loses
  // nothing or the program asks for half precision. Any other view is packed by `repack`.
  Panels(Builder& builder, const View& source, std::string_view arrangement, const GemmShape& shape,
         Matrices matrices);

  const PanelLayout& layout() const { return layout_; }
  bool is_constant() const { return constant_ != nullptr; }
  const std::byte* constant() const { return constant_; }
  void repack(const Frame& frame) const;
  const std::byte* data(const Frame& frame) const {
    return is_constant() ? constant_ : frame.at(workspace_);
  }

 private:
  const Kernels* kernels_;
  PanelLayout layout_;
  Matrices matrices_;
  const std::byte* constant_ = nullptr;
  Place source_;
  Place workspace_;
};

}  // namespace dmlx::cpu
