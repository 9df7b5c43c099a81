#include <algorithm>

#include "passes/layers.h"
#include "passes/recognize/patterns.h"

namespace dmlx {
namespace {

using patterns::Match;
using patterns::operand_of;

constexpr size_t kLongestTail = 6;  // a scale, a shift and their casts

// The source of a broadcast that varies along no other axis than this one.
Match along_axis(const Graph& g, NodeId id, int64_t axis) {
  const Match source = operand_of(g, id, Op::Broadcast);
  return source && element_count(g[*source].shape) == g[*source].shape[axis] ? source : Match();
}

bool is_filled_with(const Graph& g, NodeId id, double value) {
  const Node& source = g[view_source(g, id)];
  if (source.op != Op::Constant) return false;
  const ConstBytes bytes = source.constant->load();
  for (int64_t at = 0; at < source.constant->size(); at += item_size(source.dtype)) {
    if (read_element(bytes.get() + at, source.dtype) != value) return false;
  }
  return true;
}

// Applies to `value` [N, C, ...] a step of the tail that followed a norm of [N, groups, rest].
NodeId apply_to_channels(Graph& g, const Node& step, NodeId value) {
  if (step.op == Op::Cast) return g.cast(value, step.dtype);
  const NodeId amount = g[step.operands[1]].operands[0];
  const Match uncast = operand_of(g, view_source(g, amount), Op::Cast);
  if (is_filled_with(g, uncast.value_or(amount), step.op == Op::Add ? 0 : 1)) return value;
  const Sizes& shape = g[value].shape;
  Sizes channels(shape.size(), 1);
  channels[1] = shape[1];
  std::vector<int64_t> owners(shape[1].fixed());
  const int64_t members = std::ssize(owners) / step.shape[1].fixed();
  for (int64_t channel = 0; channel < std::ssize(owners); ++channel) {
    owners[channel] = channel / members;
  }
  const NodeId table = g.add_constant(Constant::copy_of(owners.data(), 8 * std::ssize(owners)),
                                      DType::Int64, {shape[1]});
  const NodeId spread = g.reshape(g.add(Op::Gather, {amount, table}, {.axes = {1}}), channels);
  return g.add(step.op, {value, g.broadcast(spread, shape)});
}

// reshape(layer_norm(reshape(x, [N, G, rest])))  ->  group_norm(x). Exporters spell it with
// InstanceNormalization, which puts a scale and a shift for each group before the last reshape.
Match group_norm(const Rewrite& r) {
  Graph& g = r.target;
  const Sizes& shape = r.node().shape;
  if (r.node().op != Op::Reshape || shape.size() < 3 || r.uses[r.node().operands[0]] != 1)
    return {};
  NodeId id = r.operand(0);
  const Sizes& rows = g[id].shape;
  if (rows.size() != 3 || rows[0] != shape[0] || !rows[1].is_fixed() || !shape[1].is_fixed() ||
      !divides(rows[1], shape[1])) {
    return {};
  }
  std::vector<const Node*> tail;
  for (; g[id].op != Op::LayerNorm; id = g[id].operands[0]) {
    const Node& step = g[id];
    const bool is_affine =
        (step.op == Op::Multiply || step.op == Op::Add) && along_axis(g, step.operands[1], 1);
    if ((!is_affine && step.op != Op::Cast) || tail.size() == kLongestTail) return {};
    tail.push_back(&step);
  }
  const Node& norm = g[id];
  const NodeId flat = operand_of(g, norm.operands[0], Op::Cast).value_or(norm.operands[0]);
  const Match x = operand_of(g, flat, Op::Reshape);
  if (!x) return {};
  NodeId value = g.add(Op::GroupNorm, {g.cast(g.reshape(*x, shape), norm.dtype)},
                       {.groups = rows[1].fixed(), .epsilon = norm.attributes.epsilon});
  for (; !tail.empty(); tail.pop_back()) value = apply_to_channels(g, *tail.back(), value);
  return value;
}

// A weighted sum of slices of x, with a row of `places` and of `weights` for each term.
struct Taps {
  NodeId x;
  int64_t axis;
  NodeId places;
  NodeId weights;
};

std::optional<Taps> taps_of(Graph& g, NodeId id) {
  const Node& node = g[id];
  if (node.op == Op::Resample) {
    return Taps{node.operands[0], node.attributes.axes[0], node.operands[1], node.operands[2]};
  }
  if (node.op != Op::Multiply || g[node.operands[0]].op != Op::Gather) return {};
  const Node& gather = g[node.operands[0]];
  const int64_t axis = gather.attributes.axes[0];
  const Match weights = along_axis(g, node.operands[1], axis);
  const Sizes row = {1, node.shape[axis]};
  if (!weights || g[*weights].shape[axis] != row[1]) return {};
  return Taps{gather.operands[0], axis, g.reshape(gather.operands[1], row),
              g.reshape(*weights, row)};
}

// take(x, i) * v + take(x, j) * w + ...  ->  resample(x, [i, j, ...], [v, w, ...])
Match resample(const Rewrite& r) {
  const Node& node = r.node();
  if (node.op != Op::Add || node.dtype != DType::Float32) return {};
  if (r.uses[node.operands[0]] != 1 || r.uses[node.operands[1]] != 1) return {};
  Graph& g = r.target;
  const std::optional<Taps> a = taps_of(g, r.operand(0));
  const std::optional<Taps> b = a ? taps_of(g, r.operand(1)) : std::nullopt;
  if (!a || !b || a->x != b->x || a->axis != b->axis || g[a->places].dtype != g[b->places].dtype) {
    return {};
  }
  const NodeId places = g.add(Op::Concat, {a->places, b->places}, {.axes = {0}});
  const NodeId weights = g.add(Op::Concat, {a->weights, b->weights}, {.axes = {0}});
  return g.add(Op::Resample, {a->x, places, weights}, {.axes = {a->axis}});
}

}  // namespace

Graph join_layers(const Graph& graph, const std::function<bool(const Node&)>& keep) {
  const std::vector<bool> constant = find_constant_nodes(graph);
  return rewrite(graph, [&](const Rewrite& r) -> Match {
    // Constants are folded by the CPU engine, whatever the backend has.
    if (constant[r.id] || !is_float(r.node().dtype)) return {};
    const NodeId first_new = r.target.size();
    Match result = group_norm(r);
    if (!result) result = resample(r);
    for (NodeId id = first_new; result && id < r.target.size(); ++id) {
      if (has_trait(r.target[id].op, kInternal) && !keep(r.target[id])) return {};
    }
    return result;
  });
}

}  // namespace dmlx
