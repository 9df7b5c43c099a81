#include "passes/recognize.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "passes/rewrite.h"

namespace dmlx {
namespace {

using Match = std::optional<NodeId>;

// ---- Reading patterns ----

// Exporters round constants to the tensor's type, and some print them with seven digits.
bool is_close(double value, double expected, DType dtype) {
  const double tolerance = dtype == DType::Float64   ? 1e-15
                           : dtype == DType::Float32 ? 1e-6
                           : dtype == DType::Float16 ? 0x1p-11
                                                     : 0x1p-8;
  return std::abs(value - expected) <= tolerance * std::abs(expected);
}

// The operand of a node of `op`.
Match operand_of(const Graph& g, Match id, Op op) {
  return id && g[*id].op == op ? Match(g[*id].operands[0]) : std::nullopt;
}

NodeId unbroadcast(const Graph& g, NodeId id) {
  return operand_of(g, id, Op::Broadcast).value_or(id);
}

bool is_along_last_axis(const Node& node) {
  return node.attributes.axes == Axes{std::ssize(node.shape) - 1};
}

struct WithScalar {
  NodeId tensor;
  double scalar;
};

// tensor + scalar or tensor * scalar, in either order. Dividing by a scalar counts as multiplying.
std::optional<WithScalar> with_scalar(const Graph& g, NodeId id, Op op) {
  const Node& node = g[id];
  const bool divides = op == Op::Multiply && node.op == Op::Divide;
  if (node.op != op && !divides) return {};
  if (const auto right = uniform_value(g, node.operands[1])) {
    return WithScalar{node.operands[0], divides ? 1 / *right : *right};
  }
  const auto left = uniform_value(g, node.operands[0]);
  if (left && !divides) return WithScalar{node.operands[1], *left};
  return {};
}

// ---- Norms ----

// x, given mean(x) over the last axis.
Match averaged(const Graph& g, NodeId id) {
  return g[id].op == Op::ReduceMean && is_along_last_axis(g[id]) ? Match(g[id].operands[0])
                                                                 : std::nullopt;
}

// x, given x - mean(x).
Match uncentered(const Graph& g, NodeId id) {
  if (g[id].op != Op::Subtract) return {};
  const NodeId x = g[id].operands[0];
  return averaged(g, unbroadcast(g, g[id].operands[1])) == x ? Match(x) : std::nullopt;
}

// x, given x * x.
Match squared(const Graph& g, NodeId id) {
  const Match x = operand_of(g, id, Op::Multiply);
  return x && x == g[id].operands[1] ? x : std::nullopt;
}

// v, given 1 / sqrt(v) or v ** -0.5.
Match under_inverse_root(const Graph& g, NodeId id) {
  const Node& node = g[id];
  if (node.op == Op::Power && uniform_value(g, node.operands[1]) == -0.5) return node.operands[0];
  if (node.op != Op::Divide || uniform_value(g, node.operands[0]) != 1.0) return {};
  return operand_of(g, node.operands[1], Op::Sqrt);
}

// The norm that divides `x` by the square root of `radicand`, if that is mean(x * x) + epsilon.
Match norm_of(const Rewrite& r, NodeId x, Match radicand) {
  const Graph& g = r.source;
  const auto sum = radicand ? with_scalar(g, *radicand, Op::Add) : std::nullopt;
  if (!sum || !(sum->scalar >= 0)) return {};
  const Match squares = averaged(g, sum->tensor);
  const Match base = squares ? squared(g, *squares) : std::nullopt;
  if (!base) return {};
  // Some exporters subtract the mean once for the variance, and again for the result.
  if (const Match input = uncentered(g, x); input && input == uncentered(g, *base)) {
    return r.target.add(Op::LayerNorm, {r.renamed[*input]}, {.epsilon = sum->scalar});
  }
  if (base != x) return {};
  return r.target.add(Op::RmsNorm, {r.renamed[x]}, {.epsilon = sum->scalar});
}

// x / sqrt(mean(x * x) + epsilon), or x times the inverse  ->  rms_norm(x)
// The same of x - mean(x)  ->  layer_norm(x)
Match spelled_norm(const Rewrite& r) {
  const Graph& g = r.source;
  const Node& node = r.node();
  if (node.op == Op::Divide) {
    return norm_of(r, node.operands[0], operand_of(g, unbroadcast(g, node.operands[1]), Op::Sqrt));
  }
  if (node.op != Op::Multiply) return {};
  for (size_t slot = 0; slot < 2; ++slot) {
    const NodeId factor = unbroadcast(g, node.operands[1 - slot]);
    if (const Match norm = norm_of(r, node.operands[slot], under_inverse_root(g, factor))) {
      return norm;
    }
  }
  return {};
}

// ---- GELU ----

// Whether `id` is 1 + erf(x / sqrt(2)).
bool is_gelu_gate(const Graph& g, NodeId id, NodeId x) {
  const auto sum = with_scalar(g, id, Op::Add);
  const Match argument = sum && sum->scalar == 1 ? operand_of(g, sum->tensor, Op::Erf) : Match();
  const auto product = argument ? with_scalar(g, *argument, Op::Multiply) : std::nullopt;
  return product && product->tensor == x &&
         is_close(product->scalar, std::numbers::sqrt2 / 2, g[x].dtype);
}

// x * (1 + erf(x / sqrt(2))) * 0.5, in any order and grouping  ->  gelu(x)
Match spelled_gelu(const Rewrite& r) {
  const Graph& g = r.source;
  const auto halved = [&](NodeId id) {
    const auto product = with_scalar(g, id, Op::Multiply);
    return product && product->scalar == 0.5 ? Match(product->tensor) : std::nullopt;
  };
  const auto gelu = [&](Match a, Match b) -> Match {
    if (!a || !b) return {};
    if (is_gelu_gate(g, *a, *b)) return r.target.add(Op::Gelu, {r.renamed[*b]});
    if (is_gelu_gate(g, *b, *a)) return r.target.add(Op::Gelu, {r.renamed[*a]});
    return {};
  };
  if (const Match whole = halved(r.id)) {
    const Node& product = g[*whole];
    return product.op == Op::Multiply ? gelu(product.operands[0], product.operands[1]) : Match();
  }
  if (r.node().op != Op::Multiply) return {};
  const NodeId a = r.node().operands[0];
  const NodeId b = r.node().operands[1];
  const Match result = gelu(halved(a), b);
  return result ? result : gelu(a, halved(b));
}

// ---- Log-softmax ----

// log(sum(exp(s))) for s = x - max(x)  ->  log1p(sum(exp(s) where s < 0) + (count(s == 0) - 1))
// The maximum adds exactly 1 to the sum, which would round away the terms of a confident answer.
Match spelled_log_sum(const Rewrite& r) {
  const Graph& source = r.source;
  const Match sum = operand_of(source, r.id, Op::Log);
  const Match shifted = operand_of(source, operand_of(source, sum, Op::ReduceSum), Op::Exp);
  const Match x = operand_of(source, shifted, Op::Subtract);
  if (!sum || !shifted || !x) return {};
  const NodeId largest = unbroadcast(source, source[*shifted].operands[1]);
  const Attributes& axes = source[*sum].attributes;
  if (operand_of(source, largest, Op::ReduceMax) != x || source[largest].attributes != axes) {
    return {};
  }
  Graph& g = r.target;
  const DType wide = r.node().dtype == DType::Float64 ? DType::Float64 : DType::Float32;
  const NodeId s = g.cast(r.renamed[*shifted], wide);
  const NodeId zero = g.full(0, wide, g[s].shape);
  const NodeId is_largest = g.add(Op::Equal, {s, zero});
  const NodeId others = g.add(Op::Where, {is_largest, zero, g.add(Op::Exp, {s})});
  const NodeId count = g.add(Op::ReduceSum, {g.cast(is_largest, wide)}, axes);
  const NodeId ties = g.add(Op::Subtract, {count, g.full(1, wide, r.node().shape)});
  const NodeId rest = g.add(Op::Add, {g.add(Op::ReduceSum, {others}, axes), ties});
  return g.cast(g.add(Op::Log1p, {rest}), r.node().dtype);
}

// ---- Attention ----

// Adding this to any score that a model produces gives the same weight as replacing the score: 0.
constexpr double kMasksOut = -1e30;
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

bool same_matrices(const Shape& a, const Shape& b) {
  return a.size() >= 2 && b.size() >= 2 && std::equal(a.end() - 2, a.end(), b.end() - 2);
}

// Looks through a reshape that only regroups the batch axes.
NodeId unbatched(const Graph& g, NodeId id) {
  const Match inner = operand_of(g, id, Op::Reshape);
  return inner && same_matrices(g[*inner].shape, g[id].shape) ? *inner : id;
}

bool masks_out(const Graph& g, NodeId id) {
  const auto value = uniform_value(g, id);
  return value && *value <= kMasksOut;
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
    if (!on_nan) weights.zeroed_rows = unbroadcast(g, condition);
    const bool is_private = on_nan ? r.uses[condition] == 1 && r.uses[weights.softmax] == 2
                                   : r.uses[weights.softmax] == 1;
    if (!is_private || uniform_value(g, guard.operands[1]) != 0.0) return {};
    const Shape& rows = g[weights.zeroed_rows.value_or(condition)].shape;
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
NodeId as_heads(Graph& g, NodeId id, const Shape& scores) {
  const Shape& shape = g[id].shape;
  return g.reshape(id, {scores[0], scores[1], shape[shape.size() - 2], shape.back()});
}

// [B, G, 1, S, E], given its heads repeated through [B, G, H / G, S, E] to [B, H, S, E].
Match head_groups(const Graph& g, NodeId id, const Shape& scores) {
  const NodeId repeated = unbatched(g, id);
  const Match groups = operand_of(g, repeated, Op::Broadcast);
  if (!groups || g[repeated].shape.size() != 5 || g[repeated].shape[0] != scores[0]) return {};
  Shape expected = g[repeated].shape;
  expected[2] = 1;
  return g[*groups].shape == expected ? groups : std::nullopt;
}

Match additive_mask(const Rewrite& r, const std::vector<Mask>& masks, const Shape& scores) {
  Graph& g = r.target;
  Match sum;
  for (const Mask& mask : masks) {
    NodeId term = r.renamed[mask.values];
    if (mask.condition) {
      const NodeId zero = g.full(0, g[term].dtype, g[term].shape);
      const NodeId condition = r.renamed[*mask.condition];
      term = g.add(Op::Where, {condition, mask.keeps ? zero : term, mask.keeps ? term : zero});
    }
    term = g.reshape(term, scores);
    sum = sum ? g.add(Op::Add, {*sum, term}) : term;
  }
  return sum;
}

// [B, H, L, S]. A mask knows best which batch axis is which, so that it can stay a broadcast.
Shape scores_shape(const Graph& g, const Scores& scores) {
  for (const Mask& mask : scores.masks) {
    if (g[mask.values].shape.size() == 4) return g[mask.values].shape;
  }
  Shape shape = g[scores.product].shape;
  while (shape.size() < 4) shape.insert(shape.begin(), 1);
  while (shape.size() > 4) {
    shape[1] *= shape[0];
    shape.erase(shape.begin());
  }
  return shape;
}

// softmax(q k^T * scale + mask) v  ->  attention(q, k, v, mask)
// The scale may also sit on q and k, a mask may be a `where`, and key and value heads may repeat.
Match spelled_attention(const Rewrite& r) {
  if (r.node().op != Op::MatMul) return {};
  const auto weights = read_weights(r, r.node().operands[0]);
  if (!weights) return {};
  const auto scores = read_scores(r, r.source[weights->softmax].operands[0]);
  if (!scores || element_count(r.source[scores->product].shape) == 0) return {};

  Graph& g = r.target;
  const Shape shape = scores_shape(r.source, *scores);
  const std::vector<NodeId>& factors = r.source[scores->product].operands;
  double scale = scores->scale;
  const NodeId q = unscaled(g, r.renamed[factors[0]], scale);
  NodeId k = untransposed(g, unscaled(g, r.renamed[factors[1]], scale), scale);
  NodeId v = unbatched(g, r.operand(1));
  if (!std::isfinite(scale)) return {};

  Shape groups = shape;
  const Match k_groups = head_groups(g, k, shape);
  const Match v_groups = head_groups(g, v, shape);
  if (k_groups && v_groups && g[*k_groups].shape[1] == g[*v_groups].shape[1]) {
    k = *k_groups;
    v = *v_groups;
    groups[1] = g[k].shape[1];
  }
  std::vector operands{as_heads(g, q, shape), as_heads(g, k, groups), as_heads(g, v, groups)};
  if (const Match mask = additive_mask(r, scores->masks, shape)) operands.push_back(*mask);
  const Node& node = r.node();
  const NodeId result = g.reshape(g.add(Op::Attention, operands, {.scale = scale}), node.shape);
  if (!weights->zeroed_rows) return result;
  const NodeId zeroed = g.broadcast(r.renamed[*weights->zeroed_rows], node.shape);
  return g.add(Op::Where, {zeroed, g.full(0, node.dtype, node.shape), result});
}

// ---- Matrix products ----

// reshape(a @ w + bias)  ->  reshape(a) @ w + bias, where the reshape only splits the rows.
// ONNX's Gemm takes matrices alone, so exporters flatten around it, cutting it off from its tail.
Match flattened_product(const Rewrite& r) {
  const Graph& source = r.source;
  const Shape& shape = r.node().shape;
  const Match flat = operand_of(source, r.id, Op::Reshape);
  if (!flat || r.uses[*flat] != 1 || source[*flat].shape.size() != 2 || shape.size() <= 2 ||
      shape.back() != source[*flat].shape[1]) {
    return {};
  }
  const bool has_bias = source[*flat].op == Op::Add;
  const NodeId product = has_bias ? source[*flat].operands[0] : *flat;
  if (source[product].op != Op::MatMul || r.uses[product] != 1) return {};

  Graph& g = r.target;
  Match bias;
  if (has_bias) {
    bias = unbroadcast(g, r.renamed[source[*flat].operands[1]]);
    if (g[*bias].shape[0] != 1) return {};
  }
  const NodeId a = r.renamed[source[product].operands[0]];
  const NodeId w = r.renamed[source[product].operands[1]];
  Shape a_shape = shape;
  Shape w_shape = shape;
  a_shape.back() = w_shape[shape.size() - 2] = g[w].shape[0];
  const NodeId result = g.add(Op::MatMul, {g.reshape(a, a_shape), g.broadcast(w, w_shape)});
  return bias ? g.add(Op::Add, {result, g.broadcast(*bias, shape)}) : result;
}

constexpr Match (*kRules[])(const Rewrite&) = {
    spelled_norm, spelled_gelu, spelled_log_sum, spelled_attention, flattened_product,
};

}  // namespace

Graph recognize_compounds(const Graph& graph) {
  return rewrite(graph, [](const Rewrite& r) -> Match {
    if (!is_float(r.node().dtype)) return {};
    for (const auto rule : kRules) {
      if (const Match result = rule(r)) return result;
    }
    return {};
  });
}

}  // namespace dmlx
