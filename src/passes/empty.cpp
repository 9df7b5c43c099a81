#include <algorithm>
#include <cmath>

#include "passes/passes.h"
#include "passes/rewrite.h"

namespace dmlx {
namespace {

bool is_empty(const Node& node) { return dmlx::is_empty(node.shape); }

NodeId add_empty(Graph& graph, const Node& like) {
  return graph.add_constant(Constant::copy_of(nullptr, 0), like.dtype, like.shape);
}

// The result of an operator over no elements.
double identity(Op op) {
  switch (op) {
    case Op::ReduceProd:
      return 1;
    case Op::ReduceMean:
      return NAN;
    case Op::MaxPool2d:
      return -INFINITY;
    default:
      return 0;
  }
}

std::optional<NodeId> remove_empty(const Rewrite& r) {
  const Node& node = r.node();
  if (is_empty(node)) return add_empty(r.target, node);
  std::vector<NodeId> operands = r.operands();
  if (std::erase_if(operands, [&](NodeId id) { return is_empty(r.target[id]); }) == 0) return {};
  switch (node.op) {
    case Op::Concat:
      return r.target.add_like(node, std::move(operands));
    case Op::Pad:
      return r.target.broadcast(r.operand(1), node.shape);
    case Op::Scatter:
      return r.operand(0);
    default:
      return r.target.full(identity(node.op), node.dtype, node.shape);
  }
}

}  // namespace

Graph remove_empty_tensors(const Graph& graph) {
  bool any_empty = false;
  for (NodeId id = 0; id < graph.size(); ++id) any_empty = any_empty || is_empty(graph[id]);
  if (!any_empty) return graph;

  // An output that is an input has no node for the rule to replace.
  Graph copy;
  for (NodeId id = 0; id < graph.size(); ++id) copy.add_copy(graph, id, graph[id].operands);
  for (const NodeId id : graph.outputs()) {
    copy.add_output(is_empty(graph[id]) ? add_empty(copy, graph[id]) : id);
  }
  return rewrite(copy, remove_empty);
}

}  // namespace dmlx
