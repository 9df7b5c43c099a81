// Rewrites a graph as `choose` has decided.
#include "passes/half_precision.h"
#include "passes/half_precision/choice.h"
#include "passes/half_precision/epilogues.h"
#include "passes/rewrite.h"

namespace dmlx {
namespace half_precision {
namespace {

NodeId times(Graph& graph, NodeId id, double factor) {
  if (factor == 1) return id;
  return graph.add(Op::Multiply, {id, graph.full(factor, DType::Float32, graph[id].shape)});
}

class Narrower {
 public:
  explicit Narrower(std::vector<Choice> choices)
      : choices_(std::move(choices)), halves_(choices_.size(), kNone) {}

  std::optional<NodeId> operator()(const Rewrite& r) {
    const Node& node = r.node();
    Choice& choice = choices_[r.id];
    if (node.op == Op::Cast && node.dtype == DType::Float32 &&
        r.source[node.operands[0]].dtype == DType::Float16) {
      halves_[r.id] = r.operand(0);
      return {};
    }
    const bool views_half =
        family(node.op) == Family::View && !choice.is_widened_early && only_half(node.operands[0]);
    if (choice.is_narrow || views_half || (choice.is_wanted && passes_values_on(node))) {
      std::vector<NodeId> operands = node.operands;
      for (size_t slot = 0; slot < operands.size(); ++slot) {
        operands[slot] =
            slot < narrowed_operands(node) ? half(r, operands[slot]) : wide(r, operands[slot]);
      }
      halves_[r.id] = r.target.add_like(node, std::move(operands));
      if (views_half) choice.scale = choices_[node.operands[0]].scale;
      if (choice.is_narrow || views_half) choice.is_exact = false;
      if (only_half(r.id)) return wide(r, r.id);
    }
    const NodeId result = in_float32(r);
    if (choice.is_wanted && halves_[r.id] == kNone) {
      halves_[r.id] = r.target.cast(times(r.target, result, 1 / choice.scale), DType::Float16);
    }
    return result;
  }

 private:
  static constexpr NodeId kNone = -1;

  bool only_half(NodeId id) const { return halves_[id] != kNone && !choices_[id].is_exact; }

  // A norm or a mean reads a scaled value as it lies.
  NodeId in_float32(const Rewrite& r) const {
    const Node& node = r.node();
    const bool is_norm = family(node.op) == Family::Norm;
    if ((is_norm || node.op == Op::ReduceMean) && choices_[node.operands[0]].scale != 1) {
      const double scale = choices_[node.operands[0]].scale;
      Attributes attributes = node.attributes;
      attributes.epsilon /= scale * scale;
      const NodeId x = r.target.cast(halves_[node.operands[0]], DType::Float32);
      return times(r.target, r.target.add(node.op, {x}, std::move(attributes)),
                   is_norm ? 1 : scale);
    }
    std::vector<NodeId> operands = node.operands;
    for (NodeId& operand : operands) operand = wide(r, operand);
    return r.target.add_copy(r.source, r.id, std::move(operands));
  }

  // Every reader widens for itself, so that the cast fuses into it.
  NodeId wide(const Rewrite& r, NodeId id) const {
    if (!only_half(id)) return r.renamed[id];
    return times(r.target, r.target.cast(halves_[id], DType::Float32), choices_[id].scale);
  }

  NodeId half(const Rewrite& r, NodeId id) {
    if (halves_[id] == kNone) halves_[id] = r.target.cast(r.renamed[id], DType::Float16);
    return halves_[id];
  }

  std::vector<Choice> choices_;
  std::vector<NodeId> halves_;  // each value's float16 form in the target
};

}  // namespace
}  // namespace half_precision

Graph narrow_operators(const Graph& graph) {
  using namespace half_precision;
  return narrow_epilogues(rewrite(graph, Narrower(choose(graph, /*narrows_storage=*/false))));
}

Graph narrow_storage(const Graph& graph) {
  using namespace half_precision;
  return rewrite(graph, Narrower(choose(graph, /*narrows_storage=*/true)));
}

Graph read_past_widening(const Graph& graph) {
  return rewrite(graph, [](const Rewrite& r) -> std::optional<NodeId> {
    const Node& node = r.node();
    if (node.op == Op::Cast && is_narrow_float(node.dtype) && r.uses[node.operands[0]] == 1) {
      const Node& sum = r.target[r.operand(0)];
      if (sum.op != Op::Resample) return {};
      return r.target.add(sum.op, sum.operands, {.axes = sum.attributes.axes, .dtype = node.dtype});
    }
    if (!has_trait(node.op, kWidens) || node.dtype != DType::Float32) return {};
    const Node& cast = r.target[r.operand(0)];
    if (cast.op != Op::Cast || !is_narrow_float(r.target[cast.operands[0]].dtype)) return {};
    std::vector<NodeId> operands = r.operands();
    operands[0] = cast.operands[0];
    Attributes attributes = node.attributes;
    attributes.dtype = node.dtype;
    return r.target.add(node.op, std::move(operands), std::move(attributes));
  });
}

}  // namespace dmlx
