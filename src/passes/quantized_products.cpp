#include "passes/quantized_products.h"

#include <algorithm>

#include "passes/rewrite.h"

namespace dmlx {
namespace {

constexpr double kLargestExactSum = 0x1p24;
constexpr int64_t kShortestPiece = 64;
constexpr int64_t kMostPieces = 256;

struct Range {
  double low;
  double high;
};

std::optional<Range> range_of_widened(const Graph& graph, NodeId id) {
  if (const auto value = uniform_value(graph, id)) return Range{*value, *value};
  const Node& node = graph[view_source(graph, id)];
  if (node.op != Op::Cast) return {};
  const DType narrow = graph[node.operands[0]].dtype;
  if (narrow == DType::UInt8) return Range{0, 255};
  if (narrow == DType::Int8) return Range{-128, 127};
  return {};
}

// A bound on the magnitudes in `id`, through the rearrangements that turn windows into columns.
std::optional<double> largest_magnitude(const Graph& graph, NodeId id) {
  id = view_source(graph, id);
  while (graph[id].op == Op::Gather ||
         (graph[id].op == Op::Pad && uniform_value(graph, graph[id].operands[1]) == 0.0)) {
    id = view_source(graph, graph[id].operands[0]);
  }
  const Node& node = graph[id];
  const bool centred = node.op == Op::Subtract;
  const auto values = range_of_widened(graph, centred ? node.operands[0] : id);
  const auto zero = centred ? range_of_widened(graph, node.operands[1]) : Range{0, 0};
  if (!values || !zero) return {};
  return std::max({values->high - zero->low, zero->high - values->low, 1.0});
}

// Converts before broadcasting, so that weights shared by a batch are held once.
NodeId float_piece(Graph& graph, NodeId id, size_t axis, int64_t start, int64_t length) {
  Sizes shape = graph[id].shape;
  if (graph[id].op == Op::Broadcast && graph[graph[id].operands[0]].shape[axis] == shape[axis]) {
    id = graph[id].operands[0];
  }
  Attributes slice{
      .shape = graph[id].shape, .starts = Sizes(shape.size(), 0), .steps = Shape(shape.size(), 1)};
  slice.starts[axis] = start;
  slice.shape[axis] = shape[axis] = length;
  return graph.broadcast(graph.add(Op::Slice, {graph.cast(id, DType::Float32)}, slice), shape);
}

std::optional<NodeId> quantized_product(const Rewrite& r) {
  const Node& node = r.node();
  if (node.op != Op::MatMul || node.dtype != DType::Int32) return {};
  const auto a = largest_magnitude(r.source, node.operands[0]);
  const auto b = largest_magnitude(r.source, node.operands[1]);
  if (!a || !b) return {};
  const Size& inner = r.source[node.operands[0]].shape.back();
  if (!inner.is_fixed()) return {};
  const int64_t depth = inner.fixed();
  const auto longest = static_cast<int64_t>(kLargestExactSum / (*a * *b));
  if (longest < kShortestPiece || depth > longest * kMostPieces) return {};

  Graph& graph = r.target;
  const size_t rank = node.shape.size();
  const int64_t pieces = ceil_div(depth, longest);
  std::optional<NodeId> sum;
  for (int64_t piece = 0; piece < pieces; ++piece) {
    const int64_t start = depth * piece / pieces;
    const int64_t length = depth * (piece + 1) / pieces - start;
    const NodeId left = float_piece(graph, r.operand(0), rank - 1, start, length);
    const NodeId right = float_piece(graph, r.operand(1), rank - 2, start, length);
    const NodeId product = graph.cast(graph.add(Op::MatMul, {left, right}), DType::Int32);
    sum = sum ? graph.add(Op::Add, {*sum, product}) : product;
  }
  return sum;
}

}  // namespace

Graph multiply_quantized_as_floats(const Graph& graph) { return rewrite(graph, quantized_product); }

}  // namespace dmlx
