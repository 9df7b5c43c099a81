#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "passes/passes.h"
#include "passes/rewrite.h"

namespace dmlx {
namespace {

using Result = std::optional<NodeId>;

// A view, cast, pad, concatenation or reduction that changes nothing  ->  its operand
Result drop_identity(const Rewrite& r) {
  const Node& node = r.node();
  if (node.operands.empty()) return {};
  const Node& x = r.target[r.operand(0)];
  if (x.shape != node.shape || x.dtype != node.dtype) return {};
  const auto ascends = [](int64_t step) { return step > 0; };
  const bool identity =
      node.op == Op::Cast || node.op == Op::Bitcast || node.op == Op::Pad ||
      node.op == Op::Concat || node.op == Op::Broadcast ||
      (node.op == Op::Slice && std::ranges::all_of(node.attributes.steps, ascends)) ||
      (family(node.op) == Family::Reduction && info(node.op).result == ResultType::Operand);
  return identity ? Result(r.operand(0)) : std::nullopt;
}

// reshape(reshape(x))  ->  reshape(x), and the same for transposes and broadcasts
Result merge_views(const Rewrite& r) {
  const Node& node = r.node();
  if (family(node.op) != Family::View || node.op == Op::Slice) return {};
  const Node& inner = r.target[r.operand(0)];
  const bool repeated = inner.op == node.op;
  const NodeId x = repeated ? inner.operands[0] : r.operand(0);
  if (node.op == Op::Reshape) return r.target.reshape(x, node.shape);
  if (node.op == Op::Broadcast) return r.target.broadcast(x, node.shape);
  const Axes& axes = node.attributes.axes;
  return r.target.transpose(x, repeated ? permute(inner.attributes.axes, axes) : axes);
}

// Any view of a single element  ->  one broadcast of it, which needs no memory
Result view_of_scalar(const Rewrite& r) {
  if (family(r.node().op) != Family::View) return {};
  const Node& inner = r.target[r.operand(0)];
  if (inner.op != Op::Broadcast || element_count(r.target[inner.operands[0]].shape) != 1) return {};
  const Sizes& shape = r.node().shape;
  return r.target.broadcast(r.target.reshape(inner.operands[0], Sizes(shape.size(), 1)), shape);
}

// x * 1, 1 * x, x / 1, x ** 1  ->  x, and x ** 2  ->  x * x
Result simplify_arithmetic(const Rewrite& r) {
  const Op op = r.node().op;
  if (op != Op::Multiply && op != Op::Divide && op != Op::Power) return {};
  const NodeId x = r.operand(0);
  const std::optional<double> right = uniform_value(r.target, r.operand(1));
  if (right == 1) return x;
  if (op == Op::Power && right == 2) return r.target.add(Op::Multiply, {x, x});
  if (op == Op::Multiply && uniform_value(r.target, x) == 1) return r.operand(1);
  return {};
}

// f(broadcast(a), broadcast(b))  ->  broadcast(f(a, b)), so that f runs on fewer elements
Result sink_broadcast(const Rewrite& r) {
  const Node& node = r.node();
  if (family(node.op) != Family::Elementwise) return {};
  std::vector<NodeId> operands = r.operands();
  Sizes common(node.shape.size(), 1);
  for (NodeId& operand : operands) {
    if (r.target[operand].op != Op::Broadcast) return {};
    operand = r.target[operand].operands[0];
    std::ranges::transform(common, r.target[operand].shape, common.begin(),
                           [](const Size& a, const Size& b) { return a == 1 ? b : a; });
  }
  if (common == node.shape) return {};
  for (NodeId& operand : operands) operand = r.target.broadcast(operand, common);
  return r.target.broadcast(r.target.add_like(node, std::move(operands)), node.shape);
}

// conv(pad(x, 0), w)  ->  conv(x, w) with more padding, also past the reshape of a 1-D convolution
Result absorb_padding(const Rewrite& r) {
  constexpr int64_t kMostPadding = 1 << 16;  // well within what a convolution may have
  if (!is_convolution(r.node().op)) return {};
  const Node& image = r.target[r.operand(0)];
  const Node& pad = image.op == Op::Reshape ? r.target[image.operands[0]] : image;
  const std::optional<double> zero =
      r.node().op == Op::Conv2d ? 0 : uniform_value(r.target, r.operand(2));
  if (pad.op != Op::Pad || !zero || uniform_value(r.target, pad.operands[1]) != zero) return {};
  const auto carried = [&](const Sizes& values, int64_t fill) {
    return across_unit_axes(values, pad.shape, image.shape, fill);
  };
  const std::optional<Sizes> shape = carried(r.target[pad.operands[0]].shape, 1);
  if (!shape || (*shape)[0] != image.shape[0] || (*shape)[1] != image.shape[1]) return {};
  Attributes attributes = r.node().attributes;
  for (const auto side : {&Attributes::pad_before, &Attributes::pad_after}) {
    const Sizes more = *carried(pad.attributes.*side, 0);
    for (size_t axis = 0; axis < 2; ++axis) (attributes.*side)[axis] += more[2 + axis];
    if ((attributes.*side)[0] > kMostPadding || (attributes.*side)[1] > kMostPadding) return {};
  }
  std::vector<NodeId> operands = r.operands();
  operands[0] = r.target.reshape(pad.operands[0], *shape);
  return r.target.add(r.node().op, std::move(operands), std::move(attributes));
}

// concat(x[:n], x[n:], y)  ->  concat(x, y), so that x can be computed in its place
Result rejoin_slices(const Rewrite& r) {
  if (r.node().op != Op::Concat) return {};
  const int64_t axis = r.node().attributes.axes[0];
  std::vector<NodeId> parts;
  size_t run = 0;  // the last parts, which are the start of one value in order
  Size covered = 0;
  for (const NodeId id : r.operands()) {
    const Node& part = r.target[id];
    const auto continues = [&] {
      if (part.op != Op::Slice) return false;
      Sizes shape = r.target[part.operands[0]].shape;
      shape[axis] = part.shape[axis];
      return shape == part.shape && part.attributes.starts[axis] == covered &&
             part.attributes.steps == Shape(shape.size(), 1) &&
             (run == 0 || r.target[parts.back()].operands[0] == part.operands[0]);
    };
    const bool joins = continues();
    run = joins ? run + 1 : 0;
    covered = joins ? covered + part.shape[axis] : 0;
    parts.push_back(id);
    if (!joins || covered != r.target[part.operands[0]].shape[axis]) continue;
    parts.resize(parts.size() - std::exchange(run, 0));
    parts.push_back(part.operands[0]);
    covered = 0;
  }
  if (parts.size() == r.node().operands.size()) return {};
  return parts.size() == 1 ? parts[0] : r.target.add_like(r.node(), std::move(parts));
}

constexpr Result (*kRules[])(const Rewrite&) = {
    drop_identity,  view_of_scalar, merge_views,   simplify_arithmetic,
    sink_broadcast, absorb_padding, rejoin_slices,
};

}  // namespace

Graph simplify(const Graph& graph) {
  return rewrite(graph, [](const Rewrite& r) -> Result {
    for (const auto rule : kRules) {
      if (const Result result = rule(r)) return result;
    }
    return {};
  });
}

Graph merge_duplicates(const Graph& graph) {
  std::map<Fingerprint, NodeId> seen;
  return rewrite(graph, [&](const Rewrite& r) {
    Fingerprint key = operation_fingerprint(r.node());
    for (const NodeId operand : r.node().operands) key = key.with(r.renamed[operand]);
    const auto [entry, is_new] = seen.try_emplace(key);
    if (is_new) entry->second = r.target.add_copy(r.source, r.id, r.operands());
    return entry->second;
  });
}

}  // namespace dmlx
