// Products of a few rows with weights, float or quantised, and the steps that can join them.
#pragma once

#include "backends/vulkan/lowering/builder.h"

namespace dmlx::vulkan {

struct RowProduct {
  // An RMS norm of the row, which the product then reads in the norm's place.
  struct Norm {
    double epsilon;
    std::optional<SymbolicView> gains;
  };

  // A store at one index along the middle axis of an output [outer, length, inner].
  struct Slot {
    SymbolicView index;
    Size length;
    Size inner;
  };

  // Element-wise work on one or two views of the product, which is itself never stored. The step's
  // first axis counts one or two sides, which read the same columns. Its Result terms are, by their
  // `load`: the first view's element, the second's, and the side.
  struct Sequel {
    SymbolicStep step;
    std::vector<SymbolicView> columns;  // without the axis of sides
    std::optional<Slot> slot = {};
  };

  SymbolicStep step;
  std::optional<Norm> norm = {};
  std::optional<Sequel> sequel = {};
  // Of all the steps together, if others have joined:
  std::string name = {};
  std::vector<std::string> sources = {};
};

// Whether the step is a product of a fixed few rows with one matrix of weights.
bool is_row_product(const Builder& builder, const SymbolicStep& step);
void lower_row_product(Builder& builder, const RowProduct& product);
// For any number of rows.
void lower_quantized_matmul(Builder& builder, const SymbolicStep& step);

}  // namespace dmlx::vulkan
