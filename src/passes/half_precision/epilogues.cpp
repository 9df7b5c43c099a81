#include "passes/half_precision/epilogues.h"

#include <algorithm>
#include <unordered_set>

#include "passes/half_precision/choice.h"
#include "passes/magnitudes.h"
#include "passes/rewrite.h"

namespace dmlx::half_precision {
namespace {

constexpr int64_t kLargestBias = int64_t{1} << 16;  // elements
constexpr int kMostViews = 4;                       // between a constant and its reader

// A small float32 constant, or a view of one, in float16. Not a mask's -1e9, which would overflow.
// NOLINTNEXTLINE(misc-no-recursion): at most kMostViews deep
std::optional<NodeId> narrow_constant(Graph& graph, NodeId id, int views = 0) {
  const Node& node = graph[id];
  if (family(node.op) == Family::View && views < kMostViews) {
    const std::optional<NodeId> operand = narrow_constant(graph, node.operands[0], views + 1);
    return operand ? std::optional(graph.add_like(node, {*operand})) : std::nullopt;
  }
  if (node.op != Op::Constant || element_count(node.shape) > kLargestBias) return std::nullopt;
  const std::optional<Magnitudes> sizes = magnitudes_of(graph, id);
  if (!sizes || !sizes->all_finite || sizes->largest >= kOverflow) return std::nullopt;
  return graph.cast(id, DType::Float16);
}

bool is_epilogue(Op op) {
  return family(op) == Family::View || op == Op::Add || op == Op::Maximum || op == Op::Minimum ||
         op == Op::Tanh || op == Op::Sigmoid || op == Op::Gelu;
}

class Narrowing {
 public:
  std::optional<NodeId> operator()(const Rewrite& r) {
    const Node& node = r.node();
    if (node.op == Op::Cast && node.dtype == DType::Float16) {
      return narrow_form(r.target, r.operand(0));
    }
    if (node.dtype != DType::Float32 || !is_epilogue(node.op)) return std::nullopt;
    std::vector<NodeId> operands = r.operands();
    if (std::ranges::none_of(operands,
                             [&](NodeId id) { return narrow_form(r.target, id).has_value(); })) {
      return std::nullopt;
    }
    for (NodeId& operand : operands) {
      std::optional<NodeId> narrow = narrow_form(r.target, operand);
      if (!narrow) narrow = narrow_constant(r.target, operand);
      if (!narrow) return std::nullopt;
      operand = *narrow;
    }
    const NodeId result = r.target.add_like(node, std::move(operands));
    narrowed_.insert(result);
    return r.target.cast(result, DType::Float32);
  }

 private:
  // The float16 product, or part of its epilogue, that this node only widens.
  std::optional<NodeId> narrow_form(const Graph& graph, NodeId id) const {
    if (graph[id].op != Op::Cast || graph[id].dtype != DType::Float32) return std::nullopt;
    const NodeId operand = graph[id].operands[0];
    const Node& source = graph[view_source(graph, operand)];
    const bool product =
        source.dtype == DType::Float16 && (source.op == Op::MatMul || source.op == Op::Conv2d);
    return product || narrowed_.contains(operand) ? std::optional(operand) : std::nullopt;
  }

  std::unordered_set<NodeId> narrowed_;
};

}  // namespace

Graph narrow_epilogues(const Graph& graph) { return rewrite(graph, Narrowing()); }

}  // namespace dmlx::half_precision
