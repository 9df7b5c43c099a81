#include <set>

#include "passes/passes.h"
#include "passes/rewrite.h"

namespace dmlx {
namespace {

constexpr size_t kLongestChain = 4;  // keeps the pass linear

// What `view` would turn into `id`, if that takes no copy.
std::optional<NodeId> beneath(Graph& graph, const Node& view, NodeId id) {
  const Sizes& shape = graph[view.operands[0]].shape;
  const Node& node = graph[id];
  if (node.op == view.op && node.attributes == view.attributes &&
      graph[node.operands[0]].shape == shape) {
    return node.operands[0];
  }
  // A broadcast stays outermost, where the other passes look for it.
  const NodeId inner = node.op == Op::Broadcast ? node.operands[0] : id;
  if (view.op == Op::Transpose) {
    return graph.broadcast(graph.transpose(inner, inverse_permutation(view.attributes.axes)),
                           shape);
  }
  // A product of flattened rows takes a bias for its columns, or a residual that lies as it does.
  if (shape.size() == 2 && !node.shape.empty() && node.shape.back() == shape[1]) {
    const Sizes& own = graph[inner].shape;
    if (own.back() == shape[1] && element_count(own) == shape[1]) {
      return graph.broadcast(graph.reshape(inner, {1, shape[1]}), shape);
    }
    if (family(node.op) != Family::View) return graph.reshape(id, shape);
  }
  const std::optional<Sizes> sizes =
      element_count(graph[inner].shape) == 1
          ? Sizes(shape.size(), 1)
          : across_unit_axes(graph[inner].shape, node.shape, shape, 1);
  if (!sizes) return {};
  return graph.broadcast(graph.reshape(inner, *sizes), shape);
}

class Hoister {
 public:
  explicit Hoister(const Graph& graph) : constant_(find_constant_nodes(graph)) {}

  std::optional<NodeId> operator()(const Rewrite& r) {
    if (constant_[r.id]) return {};
    if (has_trait(r.node().op, kProduces)) {
      return anchor(r.target.add_copy(r.source, r.id, r.operands()));
    }
    if (family(r.node().op) != Family::Elementwise) return {};
    std::vector<NodeId> operands = r.operands();
    const std::optional<Chain> chain = latest_chain(r.target, operands);
    if (!chain || (!chain->empty() && fuses_with_an_operand(r))) return {};
    for (const Node* view : *chain) {
      for (NodeId& operand : operands) {
        const std::optional<NodeId> moved = beneath(r.target, *view, operand);
        if (!moved) return {};
        operand = *moved;
      }
    }
    NodeId result = anchor(r.target.add_like(r.node(), std::move(operands)));
    for (auto view = chain->rbegin(); view != chain->rend(); ++view) {
      result = r.target.add_like(**view, {result});
    }
    return result;
  }

 private:
  using Chain = std::vector<const Node*>;  // reshapes and transposes, outermost first

  NodeId anchor(NodeId id) { return *anchors_.insert(id).first; }

  // The views between an operand and an anchor. The last anchor is the one that can wait for the
  // other operands.
  std::optional<Chain> latest_chain(const Graph& graph, const std::vector<NodeId>& operands) const {
    std::optional<Chain> best;
    NodeId latest = -1;
    for (NodeId id : operands) {
      Chain chain;
      while ((graph[id].op == Op::Reshape || graph[id].op == Op::Transpose) &&
             chain.size() < kLongestChain) {
        chain.push_back(&graph[id]);
        id = graph[id].operands[0];
      }
      if (id <= latest || !anchors_.contains(id)) continue;
      latest = id;
      best = std::move(chain);
    }
    return best;
  }

  // A view put between the two would cost the operand a step of its own.
  bool fuses_with_an_operand(const Rewrite& r) const {
    for (const NodeId operand : r.node().operands) {
      const NodeId id = r.renamed[operand];
      if (family(r.target[id].op) == Family::Elementwise && !constant_[operand] &&
          !anchors_.contains(id) && r.uses[operand] == 1) {
        return true;
      }
    }
    return false;
  }

  std::vector<bool> constant_;
  std::set<NodeId> anchors_;  // in the target: those kernels, and what could be their epilogues
};

}  // namespace

Graph hoist_above_views(const Graph& graph) { return rewrite(graph, Hoister(graph)); }

}  // namespace dmlx
