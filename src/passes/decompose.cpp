#include "passes/decompose.h"

#include <cmath>
#include <numbers>

#include "graph/attention.h"
#include "passes/rewrite.h"
#include "passes/specialize.h"

namespace dmlx {
namespace {

// Spells formulas out in a graph, broadcasting second operands.
class Composer {
 public:
  explicit Composer(Graph& graph) : graph_(graph) {}

  // exp(-|x|) cannot overflow: 1 / (1 + e) for x >= 0, and e / (1 + e) below.
  NodeId sigmoid(NodeId x) {
    const NodeId e = unary(Op::Exp, unary(Op::Negative, unary(Op::Abs, x)));
    const NodeId negative = binary(Op::Less, x, like(x, 0));
    const NodeId numerator = graph_.add(Op::Where, {negative, e, like(x, 1)});
    return binary(Op::Divide, numerator, binary(Op::Add, e, like(x, 1)));
  }

  NodeId gelu(NodeId x) {
    const NodeId erf = unary(Op::Erf, binary(Op::Multiply, x, like(x, std::numbers::sqrt2 / 2)));
    return binary(Op::Multiply, binary(Op::Multiply, x, like(x, 0.5)),
                  binary(Op::Add, erf, like(x, 1)));
  }

  NodeId softmax(NodeId x, int64_t axis) {
    const NodeId e = unary(Op::Exp, binary(Op::Subtract, x, reduce(Op::ReduceMax, x, axis)));
    return binary(Op::Divide, e, reduce(Op::ReduceSum, e, axis));
  }

  NodeId norm(NodeId x, bool centre, double epsilon) {
    const int64_t axis = std::ssize(graph_[x].shape) - 1;
    if (centre) x = binary(Op::Subtract, x, reduce(Op::ReduceMean, x, axis));
    const NodeId variance = reduce(Op::ReduceMean, binary(Op::Multiply, x, x), axis);
    return binary(Op::Divide, x,
                  unary(Op::Sqrt, binary(Op::Add, variance, like(variance, epsilon))));
  }

  // The heads that share keys and values become extra rows of one product.
  NodeId attention(const std::vector<NodeId>& operands, const Node& node) {
    const Sizes& q = graph_[operands[0]].shape;
    const Sizes& k = graph_[operands[1]].shape;
    const Size rows = q[1] / k[1] * q[2];
    const NodeId queries = graph_.reshape(operands[0], {q[0], k[1], rows, q[3]});
    const DType factors = graph_[queries].dtype;
    const DType sums = is_narrow_float(factors) ? DType::Float32 : factors;
    NodeId scores = graph_.add(Op::MatMul, {queries, graph_.transpose(operands[1], {0, 1, 3, 2})});
    scores = graph_.reshape(graph_.cast(scores, sums), {q[0], q[1], q[2], k[2]});
    scores = binary(Op::Multiply, scores, like(scores, node.attributes.scale));
    if (operands.size() == 4)
      scores = masked(scores, graph_.cast(operands[3], sums), node.attributes.mask_selects);
    if (node.attributes.causal) scores = hide_later_keys(scores);

    NodeId weights = graph_.add(Op::Softmax, {scores}, {.axes = {3}});
    if (zeroed_queries(node.attributes) == Zeroed::All) {
      weights = select(unary(Op::IsNan, weights), like(weights, 0), weights);
    } else if (zeroed_queries(node.attributes) == Zeroed::Blind) {
      const NodeId peak = reduce(Op::ReduceMax, scores, 3);
      weights = select(binary(Op::Equal, peak, like(peak, -INFINITY)), like(weights, 0), weights);
    }
    weights = graph_.reshape(graph_.cast(weights, factors), {q[0], k[1], rows, k[2]});
    return graph_.reshape(graph_.add(Op::MatMul, {weights, operands[2]}), node.shape);
  }

  // With the axis last, an element comes from the start of its row, plus its index in that.
  NodeId sort(NodeId x, const Attributes& attributes) {
    Axes order = all_axes(graph_[x].shape.size());
    std::swap(order[attributes.axes[0]], order.back());
    x = graph_.transpose(x, order);
    const Sizes shape = graph_[x].shape;
    const Size count = element_count(shape);
    const Size rows = element_count(Sizes(shape.begin(), shape.end() - 1));
    x = graph_.reshape(x, {rows, shape.back()});
    NodeId places =
        graph_.add(Op::ArgSort, {x}, {.axes = {1}, .descending = attributes.descending});
    if (rows != 1) {
      const DType dtype = count <= INT32_MAX ? DType::Int32 : DType::Int64;
      const NodeId starts =
          binary(Op::Multiply, add_positions(graph_, rows, dtype), value_of(shape.back(), dtype));
      places = binary(Op::Add, graph_.cast(places, dtype), graph_.reshape(starts, {rows, 1}));
    }
    x = graph_.add(Op::Gather, {graph_.reshape(x, {count}), graph_.reshape(places, {count})},
                   {.axes = {0}});
    return graph_.transpose(graph_.reshape(x, shape), order);
  }

 private:
  NodeId value_of(const Size& size, DType dtype) {
    if (size.is_fixed()) return graph_.full(static_cast<double>(size.fixed()), dtype, {1});
    return graph_.add(Op::Slice, {add_positions(graph_, size + 1, dtype)},
                      {.shape = {1}, .starts = {size}, .steps = {1}});
  }
  NodeId like(NodeId x, double value) {
    return graph_.full(value, graph_[x].dtype, graph_[x].shape);
  }
  NodeId unary(Op op, NodeId x) { return graph_.add(op, {x}); }
  NodeId binary(Op op, NodeId a, NodeId b) {
    return graph_.add(op, {a, graph_.broadcast(b, graph_[a].shape)});
  }
  NodeId reduce(Op op, NodeId x, int64_t axis) { return graph_.add(op, {x}, {.axes = {axis}}); }
  NodeId select(NodeId condition, NodeId a, NodeId b) {
    return graph_.add(Op::Where, {graph_.broadcast(condition, graph_[a].shape), a, b});
  }

  NodeId positions(const Sizes& shape) {
    return graph_.reshape(add_positions(graph_, shape[0], DType::Int32), shape);
  }

  NodeId masked(NodeId scores, NodeId mask, bool selects) {
    const NodeId sums = binary(Op::Add, scores, mask);
    return selects ? select(binary(Op::LessEqual, mask, like(mask, kHidden)), mask, sums) : sums;
  }

  NodeId hide_later_keys(NodeId scores) {
    const Sizes& shape = graph_[scores].shape;
    const NodeId queries = graph_.broadcast(positions({shape[2], 1}), {shape[2], shape[3]});
    return select(binary(Op::Less, queries, positions({shape[3]})), like(scores, -INFINITY),
                  scores);
  }

  Graph& graph_;
};

bool has_decomposition(Op op) {
  return op == Op::Sigmoid || op == Op::Gelu || op == Op::Softmax || family(op) == Family::Norm ||
         op == Op::Attention || op == Op::Sort;
}

NodeId spell_out(const Rewrite& r) {
  const Node& node = r.node();
  std::vector<NodeId> operands = r.operands();
  if (node.op == Op::Sort) return Composer(r.target).sort(operands[0], node.attributes);
  if (is_narrow_float(node.dtype)) {
    for (NodeId& operand : operands) operand = r.target.cast(operand, DType::Float32);
  }
  Composer composer(r.target);
  switch (node.op) {
    case Op::Sigmoid:
      return composer.sigmoid(operands[0]);
    case Op::Gelu:
      return composer.gelu(operands[0]);
    case Op::Softmax:
      return composer.softmax(operands[0], node.attributes.axes[0]);
    case Op::Attention:
      return composer.attention(operands, node);
    case Op::LayerNorm:
    case Op::RmsNorm:
      return composer.norm(operands[0], node.op == Op::LayerNorm, node.attributes.epsilon);
    default:
      fail_unknown(node.op, "decomposition");
  }
}

}  // namespace

Graph attention_as_products(const Graph& graph, const std::function<bool(const Node&)>& chosen) {
  return rewrite(graph, [&](const Rewrite& r) -> std::optional<NodeId> {
    if (r.node().op != Op::Attention || !chosen(r.node())) return {};
    return Composer(r.target).attention(r.operands(), r.node());
  });
}

Graph decompose(const Graph& graph, const std::function<bool(const Node&)>& keep) {
  const auto must_go = [&](const Node& node) { return has_decomposition(node.op) && !keep(node); };
  Graph result = graph;
  // Attention leaves a softmax behind, which the next round looks at.
  for (NodeId id = 0; id < result.size(); ++id) {
    if (!must_go(result[id])) continue;
    result = rewrite(result, [&](const Rewrite& r) -> std::optional<NodeId> {
      if (!must_go(r.node())) return {};
      return r.target.cast(spell_out(r), r.node().dtype);
    });
    id = -1;
  }
  return result;
}

}  // namespace dmlx
