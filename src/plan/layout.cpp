#include "plan/layout.h"

#include <algorithm>
#include <cstdlib>

namespace dmlx {
namespace {

std::vector<SymbolicView*> views_of(SymbolicStep& step) {
  std::vector<SymbolicView*> views = {&step.output};
  for (SymbolicView& view : step.loads) views.push_back(&view);
  for (SymbolicView& view : step.operands) views.push_back(&view);
  return views;
}

// Whether stepping along `axis` is the same as running off the end of the next one.
bool continues(const SymbolicView& view, size_t axis) {
  return view.shape[axis] == 1 || view.shape[axis + 1] == 1 ||
         view.strides[axis] == view.strides[axis + 1] * view.shape[axis + 1];
}

void erase_axis(SymbolicView& view, size_t axis) {
  view.shape.erase(view.shape.begin() + static_cast<ptrdiff_t>(axis));
  view.strides.erase(view.strides.begin() + static_cast<ptrdiff_t>(axis));
}

// Merges `axis` into the next one in every view, or in none.
bool try_merge(const std::vector<SymbolicView*>& views, size_t axis) {
  if (!std::ranges::all_of(views, [&](SymbolicView* view) { return continues(*view, axis); }))
    return false;
  for (SymbolicView* view : views) {
    if (view->shape[axis + 1] == 1) view->strides[axis + 1] = view->strides[axis];
    view->shape[axis + 1] *= view->shape[axis];
    erase_axis(*view, axis);
  }
  return true;
}

void merge_leading_axes(const std::vector<SymbolicView*>& views, size_t count) {
  for (size_t axis = count; axis-- > 1;) try_merge(views, axis - 1);
}

}  // namespace

Sizes strides_in_order(const Sizes& shape, const Order& order) {
  return permute(packed_strides(permute(shape, order)), inverse_permutation(order));
}

template <class S>
Order order_of(const ViewOf<S>& view) {
  Order order = all_axes(view.shape.size());
  Axes moving = order;
  std::erase_if(moving, [&](int64_t axis) { return view.shape[axis] == 1; });
  Axes sorted = moving;
  std::ranges::sort(sorted, {}, [&](int64_t axis) {
    return std::pair(-std::abs(hint(view.strides[axis])), axis);
  });
  for (size_t i = 0; i < moving.size(); ++i) order[moving[i]] = sorted[i];
  return order;
}

template <class S>
bool is_packed_in_order(const ViewOf<S>& view, const Order& order) {
  return is_packed(permute(view.shape, order), permute(view.strides, order));
}

template <class S>
bool repeats_elements(const ViewOf<S>& view) {
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] != 1 && view.strides[axis] == 0) return true;
  }
  return false;
}

template <class S>
ViewOf<S> transposed(ViewOf<S> view, const Axes& axes) {
  view.shape = permute(view.shape, axes);
  view.strides = permute(view.strides, axes);
  return view;
}

template Order order_of(const View&);
template Order order_of(const SymbolicView&);
template bool is_packed_in_order(const View&, const Order&);
template bool is_packed_in_order(const SymbolicView&, const Order&);
template bool repeats_elements(const View&);
template bool repeats_elements(const SymbolicView&);
template View transposed(View, const Axes&);
template SymbolicView transposed(SymbolicView, const Axes&);

SymbolicView sliced(SymbolicView view, const Sizes& starts, const Shape& steps,
                    const Sizes& shape) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    view.offset += starts[axis] * view.strides[axis];
    if (shape[axis] != 1) view.strides[axis] *= steps[axis];
  }
  view.shape = shape;
  return view;
}

bool are_neighbours(const Sizes& shape, const Order& order, const Axes& axes) {
  int runs = 0;
  bool inside = false;
  for (const int64_t axis : order) {
    if (shape[axis] == 1) continue;
    const bool chosen = std::ranges::count(axes, axis) > 0;
    if (chosen && !inside) ++runs;
    inside = chosen;
  }
  return runs <= 1;
}

SymbolicView around_axes(SymbolicView view, const Sizes& like, const Order& order,
                         const Axes& axes) {
  Sizes sizes = {1, 1, 1};
  bool passed = false;
  for (const int64_t axis : order) {
    const bool chosen = std::ranges::count(axes, axis) > 0;
    sizes[chosen ? 1 : passed ? 2 : 0] *= view.shape[axis];
    passed = passed || (chosen && (like[axis] != 1 || axes.size() == 1));
  }
  view.strides = packed_strides(sizes);
  view.shape = std::move(sizes);
  return view;
}

void merge_elementwise_axes(SymbolicStep& step) {
  const std::vector<SymbolicView*> views = views_of(step);
  const Order order = order_of(step.output);
  for (SymbolicView* view : views) {
    *view = transposed(std::move(*view), order);
    if (order.empty()) view->shape = view->strides = {1};
  }
  merge_leading_axes(views, order.size());
}

void merge_batch_axes(SymbolicStep& step) {
  std::vector<SymbolicView*> views = views_of(step);
  merge_leading_axes(views, step.output.shape.size() - 2);
  SymbolicView& b = *views.back();
  views.pop_back();
  while (b.shape.size() > 2) {
    const size_t axis = b.shape.size() - 3;
    if ((b.shape[axis] != 1 && b.strides[axis] != 0) || !try_merge(views, axis)) break;
    erase_axis(b, axis);
  }
}

std::vector<LayoutWish> find_layout_wishes(const Graph& graph) {
  std::vector<LayoutWish> wishes(graph.size());
  for (const NodeId id : graph.outputs()) wishes[id].order = all_axes(graph[id].shape.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    if (node.operands.empty()) continue;
    const std::optional<Order>& own = wishes[id].order;
    LayoutWish& wish = wishes[node.operands[0]];
    const size_t rank = graph[node.operands[0]].shape.size();
    if (wish.order) continue;
    if (family(node.op) == Family::Window) {
      wish.order = channels_last();
    } else if (family(node.op) == Family::Norm) {
      wish.order = all_axes(rank);
    } else if (node.op == Op::Transpose && own) {
      wish.order = permute(node.attributes.axes, *own);
    } else if (node.op == Op::Reshape) {
      wish.reshaped_to = &node.shape;
      if (own && std::ranges::is_sorted(*own)) wish.order = all_axes(rank);
    }
  }
  return wishes;
}

}  // namespace dmlx
