// Arithmetic on strided views, and the orders in which tensors lie in memory.
#pragma once

#include <optional>
#include <vector>

#include "plan/plan.h"

namespace dmlx {

// A tensor's axes, slowest in memory first.
using Order = Axes;

inline Order channels_last() { return {0, 2, 3, 1}; }

Strides strides_in_order(const Shape& shape, const Order& order);
// By falling stride. Axes of size 1 keep their places.
Order order_of(const View& view);
bool is_packed_in_order(const View& view, const Order& order);
bool repeats_elements(const View& view);

View transposed(View view, const Axes& axes);
View sliced(View view, const Shape& starts, const Shape& steps, const Shape& shape);
// Whether no other axis longer than 1 lies between `axes` in this order.
bool are_neighbours(const Shape& shape, const Order& order, const Axes& axes);
// A view that is packed in `order` as [outer, n, inner], for `axes` that are neighbours in `like`.
// The view's shape may differ from `like` on those axes.
View around_axes(View view, const Shape& like, const Order& order, const Axes& axes);

// Puts an element-wise step's axes in the output's order, and merges those that every view allows.
void merge_elementwise_axes(Step& step);
// Merges a product's batch axes, and folds them into the rows where the second operand repeats.
void merge_batch_axes(Step& step);

// What the readers of a node would like its layout to be, so that no copy has to come between.
struct LayoutWish {
  std::optional<Order> order;
  const Shape* reshaped_to = nullptr;
};

std::vector<LayoutWish> find_layout_wishes(const Graph& graph);

}  // namespace dmlx
