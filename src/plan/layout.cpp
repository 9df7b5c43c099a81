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

Order channels_last(size_t rank) {
  Order order = all_axes(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Order result_order(const Node& node) {
  if (node.op == Op::Attention) return {0, 2, 1, 3};
  const bool is_image = family(node.op) == Family::Window || node.op == Op::GroupNorm;
  return is_image ? channels_last(node.shape.size()) : all_axes(node.shape.size());
}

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

bool has_whole_runs(const SymbolicView& view, const Order& order) {
  if (order.empty() || !divides(4, view.offset)) return false;
  return std::ranges::all_of(order, [&](int64_t axis) {
    if (axis == order.back()) return view.strides[axis] == 1 && divides(4, view.shape[axis]);
    return view.shape[axis] == 1 || divides(4, view.strides[axis]);
  });
}

std::optional<SymbolicView> with_pitch(SymbolicView view, const Order& order) {
  Sizes padded = view.shape;
  Size& pitch = padded[order.back()];
  for (const int64_t axis : std::span(order).first(order.size() - 1)) {
    if (view.shape[axis] != 1) pitch = view.strides[axis];
  }
  if ((pitch - view.shape[order.back()]).bounds().low < 0) return {};
  Sizes strides = strides_in_order(padded, order);
  for (const int64_t axis : order) {
    if (view.shape[axis] != 1 && view.strides[axis] != strides[axis]) return {};
  }
  view.strides = std::move(strides);
  return view;
}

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

namespace {

// The order of a reshape's operand that makes its result lie in `order`.
std::optional<Order> order_before(const Sizes& operand, const Sizes& result, const Order& order) {
  if (std::ranges::is_sorted(order)) return all_axes(operand.size());
  const auto strides = reshape_strides(result, strides_in_order(result, order), operand);
  if (!strides) return {};
  return order_of(SymbolicView{0, DType::Bool, operand, *strides});
}

// Formulas follow their operands, but a concatenation's order must be known before its parts'.
void pass_wish_to_concatenations(const Graph& graph, NodeId id, std::vector<LayoutWish>& wishes) {
  const std::optional<Order>& own = wishes[id].order;
  for (NodeId operand : graph[id].operands) {
    while (graph[operand].op == Op::Cast) operand = graph[operand].operands[0];
    const NodeId source = graph[operand].op == Op::Reshape ? graph[operand].operands[0] : operand;
    if (graph[source].op == Op::Concat && !wishes[operand].order) wishes[operand].order = own;
  }
}

}  // namespace

std::vector<LayoutWish> find_layout_wishes(const Graph& graph) {
  std::vector<LayoutWish> wishes(graph.size());
  for (const NodeId id : graph.outputs()) wishes[id].order = all_axes(graph[id].shape.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    if (node.operands.empty()) continue;
    const std::optional<Order>& own = wishes[id].order;
    const bool is_for_images = own && !std::ranges::is_sorted(*own);
    if (is_for_images && family(node.op) == Family::Elementwise) {
      pass_wish_to_concatenations(graph, id, wishes);
    } else if (is_for_images && node.op == Op::Concat) {
      for (const NodeId part : node.operands) {
        if (!wishes[part].order) wishes[part].order = own;
      }
    }
    LayoutWish& wish = wishes[node.operands[0]];
    if (wish.order) continue;
    if (family(node.op) == Family::Window || family(node.op) == Family::Norm) {
      wish.order = result_order(node);
    } else if (node.op == Op::Resample) {
      wish.order = is_for_images ? own : std::nullopt;
    } else if (node.op == Op::Transpose && own) {
      wish.order = permute(node.attributes.axes, *own);
    } else if (node.op == Op::Reshape) {
      wish.reshaped_to = &node.shape;
      if (own) wish.order = order_before(graph[node.operands[0]].shape, node.shape, *own);
    }
  }
  return wishes;
}

}  // namespace dmlx
