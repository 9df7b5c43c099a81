#include "passes/weight_gradients.h"

#include "passes/rewrite.h"
#include "passes/specialize.h"

namespace dmlx {
namespace {

// The padded input's pixel under each tap of each output, as [H', W', KH, KW].
NodeId tap_places(Graph& graph, const Sizes& image, const Sizes& outputs, const Attributes& given) {
  const Size pixels = image[2] * image[3];
  const DType dtype = pixels <= INT32_MAX ? DType::Int32 : DType::Int64;
  const NodeId all = add_positions(graph, pixels, dtype);
  const NodeId plane = graph.reshape(all, {image[2], image[3]});
  const auto part = [&](const Sizes& counts, const Shape& steps) {
    return graph.add(Op::Slice, {plane}, {.shape = counts, .starts = {0, 0}, .steps = steps});
  };
  const Sizes shape = {outputs[2], outputs[3], given.window[0], given.window[1]};
  const NodeId corners =
      graph.reshape(part({shape[0], shape[1]}, given.steps), {shape[0], shape[1], 1, 1});
  const NodeId offsets = part({shape[2], shape[3]}, given.dilations);
  return graph.add(Op::Add, {graph.broadcast(corners, shape), graph.broadcast(offsets, shape)});
}

NodeId spell_out_gradient(const Rewrite& r) {
  Graph& graph = r.target;
  const Attributes& given = r.node().attributes;
  const Sizes& weights = r.node().shape;
  const NodeId x = graph.add(Op::Pad, {r.operand(0), graph.full(0, r.node().dtype, {})},
                             {.pad_before = {0, 0, given.pad_before[0], given.pad_before[1]},
                              .pad_after = {0, 0, given.pad_after[0], given.pad_after[1]}});
  const Sizes image = graph[x].shape;
  const Sizes outputs = graph[r.operand(1)].shape;
  const Size groups = given.groups;
  const Size taps = weights[2] * weights[3];
  const Size count = outputs[0] * outputs[2] * outputs[3];

  const NodeId pixels =
      graph.reshape(graph.transpose(x, {0, 2, 3, 1}), {image[0], image[2] * image[3], image[1]});
  const NodeId places =
      graph.reshape(tap_places(graph, image, outputs, given), {outputs[2] * outputs[3] * taps});
  NodeId patches = graph.add(Op::Gather, {pixels, places}, {.axes = {1}});
  patches = graph.reshape(patches, {count, taps, groups, weights[1]});
  patches =
      graph.reshape(graph.transpose(patches, {2, 0, 1, 3}), {groups, count, taps * weights[1]});

  NodeId g = graph.transpose(r.operand(1), {0, 2, 3, 1});
  g = graph.transpose(graph.reshape(g, {count, groups, weights[0] / groups}), {1, 2, 0});
  const NodeId sums = graph.add(Op::MatMul, {g, patches});
  return graph.transpose(graph.reshape(sums, {weights[0], weights[2], weights[3], weights[1]}),
                         {0, 3, 1, 2});
}

}  // namespace

Graph multiply_patches(const Graph& graph, const std::function<bool(const Node&)>& keep) {
  const auto must_go = [&](const Node& node) {
    return node.op == Op::Conv2dWeights && !keep(node);
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!must_go(graph[id])) continue;
    return rewrite(graph, [&](const Rewrite& r) -> std::optional<NodeId> {
      if (!must_go(r.node())) return {};
      return spell_out_gradient(r);
    });
  }
  return graph;
}

}  // namespace dmlx
