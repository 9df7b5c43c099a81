// GELU in its erf form.
#include <cmath>
#include <numbers>

#include "passes/recognize/patterns.h"

namespace dmlx::patterns {
namespace {

// Exporters round constants to the tensor's type, and some print them with seven digits.
bool is_close(double value, double expected, DType dtype) {
  const double tolerance = dtype == DType::Float64   ? 1e-15
                           : dtype == DType::Float32 ? 1e-6
                           : dtype == DType::Float16 ? 0x1p-11
                                                     : 0x1p-8;
  return std::abs(value - expected) <= tolerance * std::abs(expected);
}

// Whether `id` is 1 + erf(x / sqrt(2)).
bool is_gelu_gate(const Graph& g, NodeId id, NodeId x) {
  const auto sum = with_scalar(g, id, Op::Add);
  const Match argument = sum && sum->scalar == 1 ? operand_of(g, sum->tensor, Op::Erf) : Match();
  const auto product = argument ? with_scalar(g, *argument, Op::Multiply) : std::nullopt;
  return product && product->tensor == x &&
         is_close(product->scalar, std::numbers::sqrt2 / 2, g[x].dtype);
}

}  // namespace

// x * (1 + erf(x / sqrt(2))) * 0.5, in any order and grouping  ->  gelu(x)
Match spelled_gelu(const Rewrite& r) {
  const Graph& g = r.source;
  const auto halved = [&](NodeId id) {
    const auto product = with_scalar(g, id, Op::Multiply);
    return product && product->scalar == 0.5 ? Match(product->tensor) : std::nullopt;
  };
  const auto gelu = [&](Match a, Match b) -> Match {
    if (!a || !b) return {};
    if (is_gelu_gate(g, *a, *b)) return r.target.add(Op::Gelu, {r.renamed[*b]});
    if (is_gelu_gate(g, *b, *a)) return r.target.add(Op::Gelu, {r.renamed[*a]});
    return {};
  };
  if (const Match whole = halved(r.id)) {
    const Node& product = g[*whole];
    return product.op == Op::Multiply ? gelu(product.operands[0], product.operands[1]) : Match();
  }
  if (r.node().op != Op::Multiply) return {};
  const NodeId a = r.node().operands[0];
  const NodeId b = r.node().operands[1];
  const Match result = gelu(halved(a), b);
  return result ? result : gelu(a, halved(b));
}

}  // namespace dmlx::patterns
