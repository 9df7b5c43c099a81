#include "passes/recognize/patterns.h"

namespace dmlx::patterns {

Match operand_of(const Graph& g, Match id, Op op) {
  return id && g[*id].op == op ? Match(g[*id].operands[0]) : std::nullopt;
}

NodeId unbroadcast(const Graph& g, NodeId id) {
  return operand_of(g, id, Op::Broadcast).value_or(id);
}

bool is_along_last_axis(const Node& node) {
  return node.attributes.axes == Axes{std::ssize(node.shape) - 1};
}

std::optional<WithScalar> with_scalar(const Graph& g, NodeId id, Op op) {
  const Node& node = g[id];
  const bool divides = op == Op::Multiply && node.op == Op::Divide;
  if (node.op != op && !divides) return {};
  if (const auto right = uniform_value(g, node.operands[1])) {
    return WithScalar{node.operands[0], divides ? 1 / *right : *right};
  }
  const auto left = uniform_value(g, node.operands[0]);
  if (left && !divides) return WithScalar{node.operands[1], *left};
  return {};
}

}  // namespace dmlx::patterns
