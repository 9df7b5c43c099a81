#include "passes/weight_matrix.h"

namespace dmlx {

std::optional<WeightMatrix> weight_matrix(const Graph& graph, NodeId id) {
  constexpr size_t kLongestChain = 8;  // keeps the passes linear
  const Sizes& shape = graph[id].shape;
  const NodeId source = view_source(graph, id);
  if (shape.size() < 2 || !is_fixed(graph[source])) return {};
  const Size& depth = shape.end()[-2];
  const Size& columns = shape.back();
  if (!depth.is_fixed() || !columns.is_fixed() || depth.fixed() < 2 || columns.fixed() < 2 ||
      depth * columns != element_count(graph[source].shape)) {
    return {};
  }

  std::vector<const Node*> views;
  for (; id != source; id = graph[id].operands[0]) {
    if (graph[id].op == Op::Slice || views.size() == kLongestChain) return {};
    views.push_back(&graph[id]);
  }
  Sizes strides = packed_strides(graph[source].shape);
  for (; !views.empty(); views.pop_back()) {
    const Node& view = *views.back();
    const Sizes& from = graph[view.operands[0]].shape;
    if (view.op == Op::Transpose) {
      strides = permute(strides, view.attributes.axes);
    } else if (view.op == Op::Broadcast) {
      strides = broadcast_strides(from, strides, view.shape);
    } else if (auto reshaped = reshape_strides(from, strides, view.shape)) {
      strides = std::move(*reshaped);
    } else {
      return {};
    }
  }
  for (size_t axis = 0; axis + 2 < shape.size(); ++axis) {
    if (shape[axis] != 1 && strides[axis] != 0) return {};
  }
  const Sizes last(strides.end() - 2, strides.end());
  const bool by_columns = last == Sizes{1, depth};
  if (!by_columns && last != Sizes{columns, 1}) return {};
  return WeightMatrix{source, depth.fixed(), columns.fixed(), by_columns};
}

}  // namespace dmlx
