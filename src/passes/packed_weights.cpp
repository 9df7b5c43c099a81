#include "passes/packed_weights.h"

#include <algorithm>

#include "passes/rewrite.h"

namespace dmlx {
namespace {

// No sum of this many products of bytes overflows.
constexpr int64_t kLongestGroup = 1 << 15;

bool is_byte(DType dtype) { return dtype == DType::Int8 || dtype == DType::UInt8; }

bool is_constant(const Graph& graph, NodeId id) {
  return graph[view_source(graph, id)].op == Op::Constant;
}

NodeId beneath(const Graph& graph, NodeId id, Op view) {
  while (graph[id].op == view) id = graph[id].operands[0];
  return id;
}

// int32(bytes) - zero
struct Centred {
  NodeId bytes;
  std::optional<NodeId> zero;
};

std::optional<Centred> as_centred(const Graph& graph, NodeId id) {
  const bool has_zero = graph[id].op == Op::Subtract;
  const Node& wide = graph[has_zero ? graph[id].operands[0] : id];
  if (wide.op != Op::Cast || !is_byte(graph[wide.operands[0]].dtype)) return {};
  return Centred{wide.operands[0], has_zero ? std::optional(graph[id].operands[1]) : std::nullopt};
}

// Whether these int32 values are known, and such as a byte holds.
bool are_small_constants(const Graph& graph, NodeId id) {
  const Node& source = graph[view_source(graph, id)];
  if (source.op == Op::Cast) {
    return is_byte(graph[source.operands[0]].dtype) && is_constant(graph, source.operands[0]);
  }
  if (source.op != Op::Constant) return false;
  const ConstBytes bytes = source.constant->load();
  const std::span values(reinterpret_cast<const int32_t*>(bytes.get()),
                         source.constant->size() / 4);
  return std::ranges::all_of(values, [](int32_t x) { return x >= -128 && x <= 255; });
}

// The zero points [1, N] or [1, 1] of weights, if a kernel can take them.
std::optional<NodeId> zeros_of_columns(const Rewrite& r, std::optional<NodeId> zero) {
  if (!zero) return r.target.full(0, DType::Float32, {1, 1});
  const NodeId distinct = beneath(r.source, *zero, Op::Broadcast);
  const Sizes& shape = r.source[distinct].shape;
  const Size count = element_count(shape);
  if ((count != 1 && count != shape.back()) || !are_small_constants(r.source, distinct)) return {};
  return r.target.cast(r.target.reshape(r.renamed[distinct], {1, count}), DType::Float32);
}

std::optional<NodeId> integer_product(const Rewrite& r) {
  const Graph& g = r.source;
  const Node& node = r.node();
  if (node.op != Op::Cast || node.dtype != DType::Float32) return {};
  const Node& product = g[beneath(g, node.operands[0], Op::Reshape)];
  if (product.op != Op::MatMul || product.dtype != DType::Int32) return {};
  const Sizes& right = g[product.operands[1]].shape;
  const Sizes matrix(right.end() - 2, right.end());
  const auto a = as_centred(g, beneath(g, product.operands[0], Op::Reshape));
  const auto b =
      as_centred(g, beneath(g, beneath(g, product.operands[1], Op::Broadcast), Op::Reshape));
  if (!a || !b || g[b->bytes].shape != matrix || !is_constant(g, b->bytes) ||
      !is_fixed(g[b->bytes]) || matrix[0].fixed() > kLongestGroup ||
      (a->zero && element_count(g[view_source(g, *a->zero)].shape) != 1)) {
    return {};
  }
  const auto zeros = zeros_of_columns(r, b->zero);
  if (!zeros) return {};

  Graph& graph = r.target;
  const Size rows = element_count(Sizes(product.shape.begin(), product.shape.end() - 1));
  const NodeId a_zero = a->zero ? graph.reshape(r.renamed[view_source(g, *a->zero)], {})
                                : graph.full(0, DType::Int32, {});
  const Sizes line = {1, matrix[1]};
  const NodeId sums =
      graph.add(Op::QuantizedMatMul,
                {graph.reshape(r.renamed[a->bytes], {rows, matrix[0]}), r.renamed[b->bytes],
                 graph.full(1, DType::Float32, line), graph.broadcast(*zeros, line), a_zero},
                {.window = {matrix[0].fixed()}});
  return graph.reshape(sums, node.shape);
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

Graph join_integer_products(const Graph& graph) {
  const auto is_product = [](const Node& x) {
    return x.op == Op::MatMul && x.dtype == DType::Int32;
  };
  return has_node(graph, is_product) ? rewrite(graph, integer_product) : graph;
}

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
    return node.op == Op::QuantizedMatMul && is_float(graph[node.operands[0]].dtype) && !keep(node);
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
