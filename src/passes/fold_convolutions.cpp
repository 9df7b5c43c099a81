#include <map>

#include "passes/magnitudes.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace dmlx {
namespace {

// Larger amounts could overflow in another order, and an infinite one would meet weights of 0.
constexpr double kLargestAmount = 0x1p32;

// A value of the form convolution + shift, in the target graph. The shift is [1, C, 1, 1].
struct ShiftedConvolution {
  NodeId convolution;
  std::optional<NodeId> shift;
};

class ConvolutionFolder {
 public:
  explicit ConvolutionFolder(const Graph& graph) : constant_(find_constant_nodes(graph)) {}

  std::optional<NodeId> operator()(const Rewrite& r) {
    const Node& node = r.node();
    // Scaled float16 weights could overflow, or lose most of their digits.
    if (node.op == Op::Conv2d && constant_[node.operands[1]] && !is_narrow_float(node.dtype)) {
      return emit(r, {r.target.add_copy(r.source, r.id, r.operands()), std::nullopt});
    }
    const bool commutes = node.op == Op::Add || node.op == Op::Multiply;
    if (!commutes && node.op != Op::Subtract && node.op != Op::Divide) return {};
    for (size_t slot = 0; slot < (commutes ? 2 : 1); ++slot) {
      const auto found = values_.find(node.operands[slot]);
      if (found == values_.end() || r.uses[found->first] != 1) continue;
      if (const std::optional<NodeId> amount = per_channel(r, 1 - slot)) {
        return emit(r, apply(r.target, node.op, found->second, *amount));
      }
    }
    return {};
  }

 private:
  // The operand as [1, C, 1, 1], if it is a moderate constant that varies by channel alone.
  static std::optional<NodeId> per_channel(const Rewrite& r, size_t slot) {
    NodeId id = r.operand(slot);
    if (r.target[id].op == Op::Broadcast) id = r.target[id].operands[0];
    const Sizes& shape = r.target[id].shape;
    if (!is_fixed(r.target[id]) || element_count(shape) != shape[1]) return {};
    const std::optional<Magnitudes> sizes = magnitudes_of(r.target, id);
    if (!sizes || !sizes->all_finite || sizes->largest > kLargestAmount) return {};
    if (r.node().op == Op::Divide && sizes->smallest < 1 / kLargestAmount) return {};
    return r.target.broadcast(id, {1, r.node().shape[1], 1, 1});
  }

  static ShiftedConvolution apply(Graph& graph, Op op, ShiftedConvolution value, NodeId amount) {
    if (value.shift) value.shift = graph.add(op, {*value.shift, amount});
    if (op == Op::Multiply || op == Op::Divide) {
      const Node& convolution = graph[value.convolution];
      const NodeId weights = convolution.operands[1];
      const Sizes& shape = graph[weights].shape;
      const NodeId factors = graph.broadcast(graph.reshape(amount, {shape[0], 1, 1, 1}), shape);
      value.convolution =
          graph.add_like(convolution, {convolution.operands[0], graph.add(op, {weights, factors})});
    } else if (!value.shift) {
      value.shift = op == Op::Add ? amount : graph.add(Op::Negative, {amount});
    }
    return value;
  }

  NodeId emit(const Rewrite& r, const ShiftedConvolution& value) {
    values_.emplace(r.id, value);
    if (!value.shift) return value.convolution;
    const NodeId shift = r.target.broadcast(*value.shift, r.node().shape);
    return r.target.add(Op::Add, {value.convolution, shift});
  }

  std::vector<bool> constant_;
  std::map<NodeId, ShiftedConvolution> values_;  // by source node
};

}  // namespace

Graph fold_into_convolutions(const Graph& graph) {
  return rewrite(graph, ConvolutionFolder(graph));
}

}  // namespace dmlx
