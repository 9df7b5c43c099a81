// The logarithm in a log-softmax.
#include "passes/recognize/patterns.h"

namespace dmlx::patterns {

// log(sum(exp(s))) for s = x - max(x)  ->  log1p(sum(exp(s) where s < 0) + (count(s == 0) - 1))
// The maximum adds exactly 1 to the sum, which would round away the terms of a confident answer.
Match spelled_log_sum(const Rewrite& r) {
  const Graph& source = r.source;
  const Match sum = operand_of(source, r.id, Op::Log);
  const Match shifted = operand_of(source, operand_of(source, sum, Op::ReduceSum), Op::Exp);
  const Match x = operand_of(source, shifted, Op::Subtract);
  if (!sum || !shifted || !x) return {};
  const NodeId largest = unbroadcast(source, source[*shifted].operands[1]);
  const Attributes& axes = source[*sum].attributes;
  if (operand_of(source, largest, Op::ReduceMax) != x || source[largest].attributes != axes) {
    return {};
  }
  Graph& g = r.target;
  const DType wide = r.node().dtype == DType::Float64 ? DType::Float64 : DType::Float32;
  const NodeId s = g.cast(r.renamed[*shifted], wide);
  const NodeId zero = g.full(0, wide, g[s].shape);
  const NodeId is_largest = g.add(Op::Equal, {s, zero});
  const NodeId others = g.add(Op::Where, {is_largest, zero, g.add(Op::Exp, {s})});
  const NodeId count = g.add(Op::ReduceSum, {g.cast(is_largest, wide)}, axes);
  const NodeId ties = g.add(Op::Subtract, {count, g.full(1, wide, r.node().shape)});
  const NodeId rest = g.add(Op::Add, {g.add(Op::ReduceSum, {others}, axes), ties});
  return g.cast(g.add(Op::Log1p, {rest}), r.node().dtype);
}

}  // namespace dmlx::patterns
