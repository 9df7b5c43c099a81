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

template <class S>
void erase_axis(ViewOf<S>& view, size_t axis) {
  view.shape.erase(view.shape.begin() + static_cast<ptrdiff_t>(axis));
  view.strides.erase(view.strides.begin() + static_cast<ptrdiff_t>(axis));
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

template <class S>
void merge_axes(const std::vector<ViewOf<S>*>& views, size_t begin, size_t end, Equality<S> equal) {
  for (size_t next = end; next-- > begin + 1;) {
    const size_t axis = next - 1;
    const auto continues = [&](const ViewOf<S>* view) {
      return equal(view->shape[axis], 1) || equal(view->shape[next], 1) ||
             equal(view->strides[axis], view->strides[next] * view->shape[next]);
    };
    if (!std::ranges::all_of(views, continues)) continue;
    for (ViewOf<S>* view : views) {
      if (equal(view->shape[next], 1)) view->strides[next] = view->strides[axis];
      view->shape[next] *= view->shape[axis];
      erase_axis(*view, axis);
    }
  }
}

template void merge_axes(const std::vector<View*>&, size_t, size_t, Equality<int64_t>);
template void merge_axes(const std::vector<SymbolicView*>&, size_t, size_t, Equality<Size>);

void merge_elementwise_axes(SymbolicStep& step) {
  const std::vector<SymbolicView*> views = views_of(step);
  const Order order = order_of(step.output);
  for (SymbolicView* view : views) {
    *view = transposed(std::move(*view), order);
    if (order.empty()) view->shape = view->strides = {1};
  }
  merge_axes(views, 0, order.size());
}

void merge_batch_axes(SymbolicStep& step) {
  std::vector<SymbolicView*> views = views_of(step);
  merge_axes(views, 0, step.output.shape.size() - 2);
  SymbolicView& b = *views.back();
  views.pop_back();
  while (b.shape.size() > 2) {
    const size_t axis = b.shape.size() - 3;
    if (b.shape[axis] != 1 && b.strides[axis] != 0) break;
    merge_axes(views, axis, axis + 2);
    if (step.output.shape.size() == b.shape.size()) break;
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
