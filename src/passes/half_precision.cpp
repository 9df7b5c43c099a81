#include "passes/passes.h"
#include "passes/rewrite.h"

namespace dmlx {
namespace {

bool uses_matrix_units(const Node& node) {
  return node.dtype == DType::Float32 &&
         (node.op == Op::MatMul || node.op == Op::Conv2d || node.op == Op::Attention);
}

// These only pick or average their operands' values, so they can work in float16 themselves.
bool passes_values_on(const Node& node) {
  return family(node.op) == Family::View || node.op == Op::Concat || node.op == Op::Pad ||
         node.op == Op::MaxPool2d || node.op == Op::AveragePool2d;
}

class HalfPrecision {
 public:
  explicit HalfPrecision(const Graph& graph)
      : wanted_(graph.size()), exact_(find_constant_nodes(graph)), halves_(graph.size(), kNone) {
    for (const NodeId id : graph.outputs()) exact_[id] = true;
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      if (node.op == Op::Input || (passes_values_on(node) && exact_[node.operands[0]])) {
        exact_[id] = true;
      }
    }
    for (NodeId id = graph.size(); id-- > 0;) {
      if (!computed_in_half(graph, id)) continue;
      for (const NodeId operand : graph[id].operands) wanted_[operand] = true;
    }
  }

  std::optional<NodeId> operator()(const Rewrite& r) {
    const Node& node = r.node();
    const bool views_half = family(node.op) == Family::View && only_half(node.operands[0]);
    if (computed_in_half(r.source, r.id) || views_half) {
      std::vector<NodeId> operands = node.operands;
      for (NodeId& operand : operands) operand = half(r, operand);
      halves_[r.id] = r.target.add_like(node, std::move(operands));
      if (uses_matrix_units(node) || views_half) exact_[r.id] = false;
      if (only_half(r.id)) return r.target.cast(halves_[r.id], DType::Float32);
    }
    // Every reader widens for itself, so that the cast fuses into it.
    std::vector<NodeId> operands = node.operands;
    for (NodeId& operand : operands) {
      operand =
          only_half(operand) ? r.target.cast(halves_[operand], DType::Float32) : r.renamed[operand];
    }
    const NodeId copy = r.target.add_copy(r.source, r.id, std::move(operands));
    if (wanted_[r.id] && halves_[r.id] == kNone) {
      halves_[r.id] = r.target.cast(copy, DType::Float16);
    }
    return copy;
  }

 private:
  static constexpr NodeId kNone = -1;

  bool computed_in_half(const Graph& graph, NodeId id) const {
    return uses_matrix_units(graph[id]) || (wanted_[id] && passes_values_on(graph[id]));
  }

  bool only_half(NodeId id) const { return halves_[id] != kNone && !exact_[id]; }

  NodeId half(const Rewrite& r, NodeId id) {
    if (halves_[id] == kNone) halves_[id] = r.target.cast(r.renamed[id], DType::Float16);
    return halves_[id];
  }

  std::vector<bool> wanted_;    // a reader needs it in float16
  std::vector<bool> exact_;     // it exists in float32 anyway, for the other readers
  std::vector<NodeId> halves_;  // its float16 form in the target
};

}  // namespace

Graph use_half_precision(const Graph& graph) { return rewrite(graph, HalfPrecision(graph)); }

}  // namespace dmlx
