// Joins the small steps around a product of one row to it.
//
// A token of a language model is a chain of such products, and the barrier before a step takes
// longer than a norm, a rotation, a gate or the write to a cache does.
#pragma once

#include <map>
#include <set>

#include "backends/vulkan/lowering/row_product.h"

namespace dmlx::vulkan {

struct RowJoins {
  std::map<size_t, RowProduct> products;  // each in the place of the last step that it does
  std::set<size_t> absorbed;              // the other steps that they do
};

RowJoins find_row_joins(const Builder& builder, const SymbolicPlan& plan);

}  // namespace dmlx::vulkan
