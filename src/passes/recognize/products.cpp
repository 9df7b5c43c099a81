// Matrix products that an exporter has flattened.
#include "passes/recognize/patterns.h"

namespace dmlx::patterns {

// reshape(a @ w + bias)  ->  reshape(a) @ w + bias, where the reshape only splits the rows.
// ONNX's Gemm takes matrices alone, so exporters flatten around it, cutting it off from its tail.
Match flattened_product(const Rewrite& r) {
  const Graph& source = r.source;
  const Sizes& shape = r.node().shape;
  const Match flat = operand_of(source, r.id, Op::Reshape);
  if (!flat || r.uses[*flat] != 1 || source[*flat].shape.size() != 2 || shape.size() <= 2 ||
      shape.back() != source[*flat].shape[1]) {
    return {};
  }
  const bool has_bias = source[*flat].op == Op::Add;
  const NodeId product = has_bias ? source[*flat].operands[0] : *flat;
  if (source[product].op != Op::MatMul || r.uses[product] != 1) return {};

  Graph& g = r.target;
  Match bias;
  if (has_bias) {
    bias = unbroadcast(g, r.renamed[source[*flat].operands[1]]);
    if (g[*bias].shape[0] != 1) return {};
  }
  const NodeId a = r.renamed[source[product].operands[0]];
  const NodeId w = r.renamed[source[product].operands[1]];
  Sizes a_shape = shape;
  Sizes w_shape = shape;
  a_shape.back() = w_shape[shape.size() - 2] = g[w].shape[0];
  const NodeId result = g.add(Op::MatMul, {g.reshape(a, a_shape), g.broadcast(w, w_shape)});
  return bias ? g.add(Op::Add, {result, g.broadcast(*bias, shape)}) : result;
}

}  // namespace dmlx::patterns
