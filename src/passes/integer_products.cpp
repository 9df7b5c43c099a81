#include "passes/integer_products.h"

#include "passes/rewrite.h"

namespace dmlx {
namespace {

constexpr int64_t kMostPieces = 256;

bool has_constant_weights(const Graph& graph, const Node& node) {
  const auto is_constant = [&](size_t slot) {
    const NodeId id = node.operands[slot];
    return graph[view_source(graph, id)].op == Op::Constant && is_fixed(graph[id]);
  };
  return is_constant(1) && is_constant(3) &&
         (node.op == Op::IntegerConv2d || graph[node.operands[1]].shape.size() == 2);
}

// Converts before broadcasting, so that what a batch shares is held once.
NodeId centred(Graph& graph, NodeId levels, NodeId zeros, DType dtype) {
  const Sizes shape = graph[levels].shape;
  const auto widened = [&](NodeId id) {
    if (graph[id].op == Op::Broadcast) id = graph[id].operands[0];
    return graph.broadcast(graph.cast(id, dtype), shape);
  };
  return graph.add(Op::Subtract, {widened(levels), widened(zeros)});
}

NodeId part(Graph& graph, NodeId id, size_t axis, int64_t start, int64_t length) {
  const size_t rank = graph[id].shape.size();
  Attributes slice{.shape = graph[id].shape, .starts = Sizes(rank, 0), .steps = Shape(rank, 1)};
  slice.starts[axis] = start;
  slice.shape[axis] = length;
  return graph.add(Op::Slice, {id}, slice);
}

// Adds up `product(start, length)` over even pieces of `depth`, none longer than `longest`.
template <class Product>
NodeId sum_of_pieces(Graph& graph, int64_t depth, int64_t longest, const Product& product) {
  const int64_t length = ceil_div(depth, ceil_div(depth, longest));
  std::optional<NodeId> sum;
  for (int64_t start = 0; start < depth; start += length) {
    const NodeId piece = graph.cast(product(start, std::min(length, depth - start)), DType::Int32);
    sum = sum ? graph.add(Op::Add, {*sum, piece}) : piece;
  }
  return sum.value();
}

NodeId spelled_product(const Rewrite& r) {
  Graph& graph = r.target;
  const Size depth = graph[r.operand(0)].shape.back();
  const bool has_pieces = depth.is_fixed() && depth.fixed() <= kMostPieces * kMostIntegerTaps;
  const DType dtype = has_pieces ? DType::Float32 : DType::Int32;
  const size_t rank = r.node().shape.size();
  Sizes right = r.node().shape;
  right[rank - 2] = depth;
  const NodeId a = centred(graph, r.operand(0), r.operand(2), dtype);
  const NodeId b = graph.broadcast(centred(graph, r.operand(1), r.operand(3), dtype), right);
  if (!has_pieces) return graph.add(Op::MatMul, {a, b});
  return sum_of_pieces(graph, depth.fixed(), kMostIntegerTaps, [&](int64_t start, int64_t length) {
    return graph.add(Op::MatMul, {part(graph, a, rank - 1, start, length),
                                  part(graph, b, rank - 2, start, length)});
  });
}

NodeId spelled_convolution(const Rewrite& r) {
  Graph& graph = r.target;
  const Attributes& attributes = r.node().attributes;
  const Sizes image = graph[r.operand(0)].shape;
  const Sizes filters = graph[r.operand(1)].shape;
  const NodeId x = graph.reshape(centred(graph, r.operand(0), r.operand(2), DType::Float32),
                                 {image[0], attributes.groups, filters[1], image[2], image[3]});
  const NodeId zeros = graph.reshape(r.operand(3), {filters[0], 1, 1, 1});
  const NodeId w = centred(graph, r.operand(1), zeros, DType::Float32);
  const int64_t longest = kMostIntegerTaps / (filters[2] * filters[3]).fixed();
  return sum_of_pieces(graph, filters[1].fixed(), longest, [&](int64_t start, int64_t length) {
    const NodeId channels =
        graph.reshape(part(graph, x, 2, start, length),
                      {image[0], attributes.groups * length, image[2], image[3]});
    return graph.add(Op::Conv2d, {channels, part(graph, w, 1, start, length)}, attributes);
  });
}

}  // namespace

std::optional<Graph> spell_out_integer_products(const Graph& graph,
                                                const std::function<bool(const Node&)>& is_native) {
  const auto must_go = [&](const Node& node) {
    return is_integer_product(node.op) && !(has_constant_weights(graph, node) && is_native(node));
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!must_go(graph[id])) continue;
    return rewrite(graph, [&](const Rewrite& r) -> std::optional<NodeId> {
      if (!must_go(r.node())) return {};
      return r.node().op == Op::IntegerMatMul ? spelled_product(r) : spelled_convolution(r);
    });
  }
  return {};
}

}  // namespace dmlx
