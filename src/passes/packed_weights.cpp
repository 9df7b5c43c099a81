#include "passes/packed_weights.h"

#include <algorithm>

#include "passes/rewrite.h"

namespace dmlx {
namespace {

// No sum of this many products of bytes overflows.
constexpr int64_t kLongestGroup = 1 << 15;

bool is_constant(const Graph& graph, NodeId id) {
  return graph[view_source(graph, id)].op == Op::Constant;
}

// Works on the transposes, as files hold each column's levels together.
NodeId widened_product(const Rewrite& r) {
  Graph& graph = r.target;
  const auto rows = [&](size_t slot) { return graph.transpose(r.operand(slot), {1, 0}); };
  const NodeId weights =
      widened_rows(graph, {rows(1), rows(2), rows(3), r.node().attributes.window[0]});
  return graph.add(Op::MatMul,
                   {r.operand(0), graph.transpose(graph.cast(weights, r.node().dtype), {1, 0})});
}

bool has_node(const Graph& graph, const std::function<bool(const Node&)>& test) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (test(graph[id])) return true;
  }
  return false;
}

}  // namespace

NodeId widened_rows(Graph& graph, const PackedRows& rows) {
  const Sizes shape = graph[rows.levels].shape;
  const Size groups = graph[rows.scales].shape[1];
  const Sizes grouped = {shape[0], groups, rows.group};
  const auto spread = [&](NodeId id) {
    return graph.broadcast(graph.reshape(id, {shape[0], groups, 1}), grouped);
  };
  const Size padding = groups * rows.group - shape[1];
  NodeId levels = rows.levels;
  if (padding != 0) {
    levels = graph.add(Op::Pad, {levels, graph.full(0, graph[levels].dtype, {})},
                       {.pad_before = {0, 0}, .pad_after = {0, padding}});
  }
  levels = graph.cast(graph.reshape(levels, grouped), DType::Float32);
  const NodeId weights = graph.add(
      Op::Multiply, {graph.add(Op::Subtract, {levels, spread(rows.zeros)}), spread(rows.scales)});
  return graph.add(Op::Slice, {graph.reshape(weights, {shape[0], groups * rows.group})},
                   {.shape = shape, .starts = {0, 0}, .steps = {1, 1}});
}

Graph widen_weights(const Graph& graph, const std::function<bool(const Node&)>& keep) {
  const auto must_go = [&](const Node& node) {
    return node.op == Op::QuantizedMatMul && !keep(node);
  };
  if (!has_node(graph, must_go)) return graph;
  return rewrite(graph, [&](const Rewrite& r) -> std::optional<NodeId> {
    if (!must_go(r.node())) return {};
    return widened_product(r);
  });
}

bool has_packable_weights(const Graph& graph, const Node& node) {
  const auto is_weight = [&](NodeId id) { return is_constant(graph, id) && is_fixed(graph[id]); };
  if (!std::all_of(node.operands.begin() + 1, node.operands.begin() + 4, is_weight)) return false;
  return is_packable(graph[node.operands[1]].shape[0].fixed(), node.attributes.window[0]);
}

bool is_packable(int64_t depth, int64_t group) {
  group = std::min(group, depth);
  return group <= kLongestGroup && (group == depth || group % kQuantizedGranule == 0);
}

}  // namespace dmlx
