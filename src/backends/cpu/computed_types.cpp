#include "backends/cpu/computed_types.h"

#include <algorithm>

#include "backends/cpu/kernels/kernels.h"
#include "graph/streamed_constants.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace dmlx::cpu {
namespace {

ConstantPtr widened(const ConstantPtr& constant, DType dtype) {
  const Loop convert = baseline::kernels().cast_loop(dtype, DType::Float32);
  return converted(constant, dtype, DType::Float32, [=](const ConstantPtr& part, std::byte* to) {
    convert(to, part->load().get(), nullptr, nullptr, part->size() / 2);
  });
}

// The cast goes beneath any views, so that a weight stays a constant and a broadcast stays small.
NodeId widen(Graph& graph, NodeId id) {
  std::vector<NodeId> views;
  const bool constant = graph[view_source(graph, id)].op == Op::Constant;
  while (family(graph[id].op) == Family::View && (constant || graph[id].op != Op::Slice)) {
    views.push_back(id);
    id = graph[id].operands[0];
  }
  const Node& source = graph[id];
  id = constant ? graph.add_constant(widened(source.constant, source.dtype), DType::Float32,
                                     source.shape)
                : graph.cast(id, DType::Float32);
  for (; !views.empty(); views.pop_back()) {
    const Node& view = graph[views.back()];
    id = graph.add(view.op, {id}, view.attributes);
  }
  return id;
}

// Attention reads 16-bit keys and values as they are, so that a cache is never converted whole.
bool is_cache(const Node& node, size_t slot) {
  return node.op == Op::Attention && (slot == 1 || slot == 2);
}

bool is_widened(const Graph& graph, const Node& node) {
  return node.op == Op::Cast && node.dtype == DType::Float32 &&
         is_narrow_float(graph[node.operands[0]].dtype);
}

bool widens_cache(const Graph& graph, const Node& node) {
  return node.op == Op::Attention &&
         (is_widened(graph, graph[node.operands[1]]) || is_widened(graph, graph[node.operands[2]]));
}

bool needs_widening(const Graph& graph, const Node& node) {
  return has_trait(node.op, kComputes) && is_narrow_float(graph[node.operands[0]].dtype);
}

// Only inputs and constants can hold a true that is not 1.
bool is_foreign_bool(const Graph& graph, NodeId id) {
  return graph[id].dtype == DType::Bool &&
         family(graph[view_source(graph, id)].op) == Family::Source;
}

bool needs_change(const Graph& graph, const Node& node) {
  const auto foreign = [&](NodeId id) { return is_foreign_bool(graph, id); };
  return has_trait(node.op, kComputes | kIndexed) &&
         (needs_widening(graph, node) || widens_cache(graph, node) ||
          std::ranges::any_of(node.operands, foreign));
}

bool is_narrow_product(const Node& node) {
  return (node.op == Op::MatMul || node.op == Op::Conv2d) && is_narrow_float(node.dtype);
}

// A bias may cancel a product's leading digits, so it is added before the rounding.
std::optional<NodeId> add_to_product(const Rewrite& offer) {
  const Node& node = offer.node();
  if (!is_narrow_product(offer.source[node.operands[0]])) return std::nullopt;
  Graph& graph = offer.target;
  const NodeId sums = graph[offer.operand(0)].operands[0];
  return graph.cast(graph.add(Op::Add, {sums, widen(graph, offer.operand(1))}), node.dtype);
}

std::optional<NodeId> adapt_operands(const Rewrite& offer) {
  const Node& node = offer.node();
  if (node.op == Op::Add) return add_to_product(offer);
  if (!needs_change(offer.source, node)) return std::nullopt;
  Graph& graph = offer.target;
  std::vector<NodeId> operands = offer.operands();
  if (node.op == Op::Gather) {  // whose result may be far smaller than its operand
    const NodeId picked = graph.add_like(node, operands);
    return graph.add(Op::NotEqual, {picked, graph.full(0, DType::Bool, node.shape)});
  }
  for (size_t slot = 0; slot < operands.size(); ++slot) {
    NodeId& id = operands[slot];
    if (is_cache(node, slot)) {
      if (is_widened(graph, graph[id])) id = graph[id].operands[0];
    } else if (is_narrow_float(graph[id].dtype)) {
      id = widen(graph, id);
    } else if (is_foreign_bool(graph, id)) {
      id = graph.add(Op::NotEqual, {id, graph.full(0, DType::Bool, graph[id].shape)});
    }
  }
  return graph.cast(graph.add(node.op, operands, node.attributes), node.dtype);
}

}  // namespace

Graph with_computed_types(const Graph& graph) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (needs_change(graph, graph[id])) return merge_duplicates(rewrite(graph, adapt_operands));
  }
  return graph;
}

}  // namespace dmlx::cpu
