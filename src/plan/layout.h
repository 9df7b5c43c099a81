// Arithmetic on strided views, and the orders in which tensors lie in memory.
#pragma once

#include <optional>
#include <vector>

#include "plan/plan.h"

namespace dmlx {

// A tensor's axes, slowest in memory first.
using Order = Axes;

Order channels_last(size_t rank = 4);
// That in which a product, window, norm or attention leaves its result, if it has the choice.
Order result_order(const Node& node);

Sizes strides_in_order(const Sizes& shape, const Order& order);
// By falling stride. Axes of size 1 keep their places.
template <class S>
Order order_of(const ViewOf<S>& view);
template <class S>
bool is_packed_in_order(const ViewOf<S>& view, const Order& order);
template <class S>
bool repeats_elements(const ViewOf<S>& view);
// Whether the fastest axis in `order` is made of packed and aligned runs of four elements.
bool has_whole_runs(const SymbolicView& view, const Order& order);
// The view with a meaningful stride on every axis, if it is packed in `order` but for equal gaps
// after each run of the fastest axis.
std::optional<SymbolicView> with_pitch(SymbolicView view, const Order& order);

template <class S>
ViewOf<S> transposed(ViewOf<S> view, const Axes& axes);
SymbolicView sliced(SymbolicView view, const Sizes& starts, const Shape& steps, const Sizes& shape);
// Whether no other axis longer than 1 lies between `axes` in this order.
bool are_neighbours(const Sizes& shape, const Order& order, const Axes& axes);
// A view that is packed in `order` as [outer, n, inner], for `axes` that are neighbours in `like`.
// The view's shape may differ from `like` on those axes.
SymbolicView around_axes(SymbolicView view, const Sizes& like, const Order& order,
                         const Axes& axes);

template <class S>
using Equality = bool (*)(const S&, const S&);
// Among the axes from `begin` to `end`, joins each to the next where, in every view, a step along
// it is the same as running off the end of the next. [2, 1, 3] with strides [3, 9, 1] becomes [6].
template <class S>
void merge_axes(
    const std::vector<ViewOf<S>*>& views, size_t begin, size_t end,
    Equality<S> equal = [](const S& a, const S& b) { return a == b; });
// Puts an element-wise step's axes in the output's order, and merges those that every view allows.
void merge_elementwise_axes(SymbolicStep& step);
// Merges a product's batch axes, and folds them into the rows where the second operand repeats.
void merge_batch_axes(SymbolicStep& step);

// What the readers of a node would like its layout to be, so that no copy has to come between.
struct LayoutWish {
  std::optional<Order> order;
  const Sizes* reshaped_to = nullptr;
};

std::vector<LayoutWish> find_layout_wishes(const Graph& graph);

}  // namespace dmlx
