// Layer norm and RMS norm.
#include "passes/recognize/patterns.h"

namespace dmlx::patterns {
namespace {

// x, given mean(x) over the last axis.
Match averaged(const Graph& g, NodeId id) {
  return g[id].op == Op::ReduceMean && is_along_last_axis(g[id]) ? Match(g[id].operands[0])
                                                                 : std::nullopt;
}

// x, given x - mean(x).
Match uncentered(const Graph& g, NodeId id) {
  if (g[id].op != Op::Subtract) return {};
  const NodeId x = g[id].operands[0];
  return averaged(g, unbroadcast(g, g[id].operands[1])) == x ? Match(x) : std::nullopt;
}

// x, given x * x.
Match squared(const Graph& g, NodeId id) {
  const Match x = operand_of(g, id, Op::Multiply);
  return x && x == g[id].operands[1] ? x : std::nullopt;
}

// v, given 1 / sqrt(v) or v ** -0.5.
Match under_inverse_root(const Graph& g, NodeId id) {
  const Node& node = g[id];
  if (node.op == Op::Power && uniform_value(g, node.operands[1]) == -0.5) return node.operands[0];
  if (node.op != Op::Divide || uniform_value(g, node.operands[0]) != 1.0) return {};
  return operand_of(g, node.operands[1], Op::Sqrt);
}

// The norm that divides `x` by the square root of `radicand`, if that is mean(x * x) + epsilon.
Match norm_of(const Rewrite& r, NodeId x, Match radicand) {
  const Graph& g = r.source;
  const auto sum = radicand ? with_scalar(g, *radicand, Op::Add) : std::nullopt;
  if (!sum || !(sum->scalar >= 0)) return {};
  const Match squares = averaged(g, sum->tensor);
  const Match base = squares ? squared(g, *squares) : std::nullopt;
  if (!base) return {};
  // Some exporters subtract the mean once for the variance, and again for the result.
  if (const Match input = uncentered(g, x); input && input == uncentered(g, *base)) {
    return r.target.add(Op::LayerNorm, {r.renamed[*input]}, {.epsilon = sum->scalar});
  }
  if (base != x) return {};
  return r.target.add(Op::RmsNorm, {r.renamed[x]}, {.epsilon = sum->scalar});
}

}  // namespace

// x / sqrt(mean(x * x) + epsilon), or x times the inverse  ->  rms_norm(x)
// The same of x - mean(x)  ->  layer_norm(x)
Match spelled_norm(const Rewrite& r) {
  const Graph& g = r.source;
  const Node& node = r.node();
  if (node.op == Op::Divide) {
    return norm_of(r, node.operands[0], operand_of(g, unbroadcast(g, node.operands[1]), Op::Sqrt));
  }
  if (node.op != Op::Multiply) return {};
  for (size_t slot = 0; slot < 2; ++slot) {
    const NodeId factor = unbroadcast(g, node.operands[1 - slot]);
    if (const Match norm = norm_of(r, node.operands[slot], under_inverse_root(g, factor))) {
      return norm;
    }
  }
  return {};
}

}  // namespace dmlx::patterns
