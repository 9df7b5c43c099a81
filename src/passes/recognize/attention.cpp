// Attention, with the masks, scales and repeated heads that exporters put around it.
#include <algorithm>
#include <cmath>

#include "graph/attention.h"
#include "passes/recognize/patterns.h"

namespace dmlx::patterns {
namespace {

constexpr size_t kMaxMasks = 3;

struct Mask {
  NodeId values;    // added to the scores, or put in their place
  Match condition;  // where they are replaced, or with `keeps`, where they are not
  bool keeps = false;
};

struct Scores {
  NodeId product;  // q k^T
  double scale = 1;
  std::vector<Mask> masks = {};
};

bool same_matrices(const Sizes& a, const Sizes& b) {
  return a.size() >= 2 && b.size() >= 2 && std::equal(a.end() - 2, a.end(), b.end() - 2);
}

// Looks through a reshape that only regroups the batch axes.
NodeId unbatched(const Graph& g, NodeId id) {
  const Match inner = operand_of(g, id, Op::Reshape);
  return inner && same_matrices(g[*inner].shape, g[id].shape) ? *inner : id;
}

bool masks_out(const Graph& g, NodeId id) {
  const auto value = uniform_value(g, id);
  return value && *value <= kHidden;
}

// Reads `id` as a matrix product that is scaled and then masked, and that nothing else needs.
// NOLINTNEXTLINE(misc-no-recursion): kMaxMasks bounds the depth
std::optional<Scores> read_scores(const Rewrite& r, NodeId id, size_t masks_left = kMaxMasks) {
  const Graph& g = r.source;
  const auto private_inner = [&](NodeId outer) {
    const NodeId inner = unbatched(g, outer);
    return r.uses[outer] == 1 && r.uses[inner] == 1 ? Match(inner) : std::nullopt;
  };
  const Match inner = private_inner(id);
  if (!inner) return {};
  const Node& node = g[*inner];
  if (node.op == Op::MatMul) return Scores{*inner};
  if (const auto scaled = with_scalar(g, *inner, Op::Multiply)) {
    const Match product = private_inner(scaled->tensor);
    if (!product || g[*product].op != Op::MatMul) return {};
    return Scores{*product, scaled->scalar};
  }
  if (masks_left == 0 || (node.op != Op::Add && node.op != Op::Where)) return {};
  const size_t first = node.op == Op::Where ? 1 : 0;
  for (size_t side = 0; side < 2; ++side) {
    Mask mask{node.operands[first + 1 - side], {}, side == 0};
    if (node.op == Op::Where) {
      if (!masks_out(g, mask.values)) continue;
      mask.condition = node.operands[0];
    }
    if (auto scores = read_scores(r, node.operands[first + side], masks_left - 1)) {
      scores->masks.push_back(mask);
      return scores;
    }
  }
  return {};
}

struct Weights {
  NodeId softmax;
  bool zero_if_nan = false;
  Match zeroed_rows = {};  // a condition with one column
};

// Reads `id` as a softmax that nothing else needs, perhaps with a guard for fully masked rows:
// PyTorch's where(isnan(p), 0, p), or ONNX's where(condition of the row, 0, p).
std::optional<Weights> read_weights(const Rewrite& r, NodeId id) {
  const Graph& g = r.source;
  if (r.uses[id] != 1 || r.uses[unbatched(g, id)] != 1) return {};
  Weights weights{unbatched(g, id)};
  if (const Node& guard = g[weights.softmax]; guard.op == Op::Where) {
    const NodeId condition = guard.operands[0];
    weights.softmax = guard.operands[2];
    const bool on_nan = operand_of(g, condition, Op::IsNan) == weights.softmax;
    weights.zero_if_nan = on_nan;
    if (!on_nan) weights.zeroed_rows = unbroadcast(g, condition);
    const bool is_private = on_nan ? r.uses[condition] == 1 && r.uses[weights.softmax] == 2
                                   : r.uses[weights.softmax] == 1;
    if (!is_private || uniform_value(g, guard.operands[1]) != 0.0) return {};
    const Sizes& rows = g[weights.zeroed_rows.value_or(condition)].shape;
    if (!on_nan && (guard.shape != g[id].shape || rows.back() != 1)) return {};
  }
  const Node& softmax = g[weights.softmax];
  if (softmax.op != Op::Softmax || !is_along_last_axis(softmax)) return {};
  return weights;
}

// Moves a scalar factor of q or k into `scale`.
NodeId unscaled(const Graph& g, NodeId id, double& scale) {
  id = unbatched(g, id);
  const auto scaled = with_scalar(g, id, Op::Multiply);
  if (!scaled) return id;
  scale *= scaled->scalar;
  return unbatched(g, scaled->tensor);
}

// k, given k^T. Undoing the exporter's own transpose spares the copy that its reshapes would need.
NodeId untransposed(Graph& g, NodeId id, double& scale) {
  const Axes swap = swap_last_two(g[id].shape.size());
  if (g[id].op != Op::Transpose) return g.transpose(id, swap);
  if (g[id].attributes.axes == swap) return unscaled(g, g[id].operands[0], scale);
  return g.transpose(g[id].operands[0], permute(g[id].attributes.axes, swap));
}

// The matrices `id` as [batch, heads, rows, columns].
NodeId as_heads(Graph& g, NodeId id, const Sizes& scores) {
  const Sizes& shape = g[id].shape;
  return g.reshape(id, {scores[0], scores[1], shape[shape.size() - 2], shape.back()});
}

// [B, G, 1, S, E], given its heads repeated through [B, G, H / G, S, E] to [B, H, S, E].
Match head_groups(const Graph& g, NodeId id, const Sizes& scores) {
  const NodeId repeated = unbatched(g, id);
  const Match groups = operand_of(g, repeated, Op::Broadcast);
  if (!groups || g[repeated].shape.size() != 5 || g[repeated].shape[0] != scores[0]) return {};
  Sizes expected = g[repeated].shape;
  expected[2] = 1;
  return g[*groups].shape == expected ? groups : std::nullopt;
}

// What the masks make of scores of 0.
Match merged_mask(const Rewrite& r, const std::vector<Mask>& masks, const Sizes& scores) {
  Graph& g = r.target;
  Match merged;
  for (const Mask& mask : masks) {
    const NodeId values = r.renamed[mask.values];
    const Sizes& shape = g[values].shape;
    if (!mask.condition) {
      merged = merged ? g.add(Op::Add, {g.reshape(*merged, shape), values}) : values;
      continue;
    }
    const NodeId kept = merged ? g.reshape(*merged, shape) : g.full(0, g[values].dtype, shape);
    merged = g.add(Op::Where, {r.renamed[*mask.condition], mask.keeps ? kept : values,
                               mask.keeps ? values : kept});
  }
  return merged ? Match(g.reshape(*merged, scores)) : std::nullopt;
}

// [B, H, L, S]. A mask knows best which batch axis is which, so that it can stay a broadcast.
Sizes scores_shape(const Graph& g, const Scores& scores) {
  for (const Mask& mask : scores.masks) {
    if (g[mask.values].shape.size() == 4) return g[mask.values].shape;
  }
  Sizes shape = g[scores.product].shape;
  while (shape.size() < 4) shape.insert(shape.begin(), 1);
  while (shape.size() > 4) {
    shape[1] *= shape[0];
    shape.erase(shape.begin());
  }
  return shape;
}

}  // namespace

// softmax(q k^T * scale + mask) v  ->  attention(q, k, v, mask)
// The scale may also sit on q and k, a mask may be a `where`, and key and value heads may repeat.
Match spelled_attention(const Rewrite& r) {
  if (r.node().op != Op::MatMul) return {};
  const auto weights = read_weights(r, r.node().operands[0]);
  if (!weights) return {};
  const auto scores = read_scores(r, r.source[weights->softmax].operands[0]);
  if (!scores || is_empty(r.source[scores->product].shape)) return {};

  Graph& g = r.target;
  const Sizes shape = scores_shape(r.source, *scores);
  const std::vector<NodeId>& factors = r.source[scores->product].operands;
  double scale = scores->scale;
  const NodeId q = unscaled(g, r.renamed[factors[0]], scale);
  NodeId k = untransposed(g, unscaled(g, r.renamed[factors[1]], scale), scale);
  NodeId v = unbatched(g, r.operand(1));
  if (!std::isnormal(static_cast<float>(scale))) return {};

  Sizes groups = shape;
  const Match k_groups = head_groups(g, k, shape);
  const Match v_groups = head_groups(g, v, shape);
  if (k_groups && v_groups && g[*k_groups].shape[1] == g[*v_groups].shape[1]) {
    k = *k_groups;
    v = *v_groups;
    groups[1] = g[k].shape[1];
  }
  std::vector operands{as_heads(g, q, shape), as_heads(g, k, groups), as_heads(g, v, groups)};
  if (const Match mask = merged_mask(r, scores->masks, shape)) operands.push_back(*mask);
  const Node& node = r.node();
  const auto is_select = [](const Mask& mask) { return mask.condition.has_value(); };
  const Attributes attributes{.scale = scale,
                              .mask_selects = std::ranges::any_of(scores->masks, is_select),
                              .nan_if_blind = !weights->zero_if_nan,
                              .zero_if_nan = weights->zero_if_nan};
  const NodeId result = g.reshape(g.add(Op::Attention, operands, attributes), node.shape);
  if (!weights->zeroed_rows) return result;
  const NodeId zeroed = g.broadcast(r.renamed[*weights->zeroed_rows], node.shape);
  return g.add(Op::Where, {zeroed, g.full(0, node.dtype, node.shape), result});
}

}  // namespace dmlx::patterns
