#include "passes/keep_quantized.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "passes/recognize/patterns.h"
#include "passes/rewrite.h"

namespace dmlx {
namespace {

using patterns::Match;

// No sum of this many products of bytes overflows, even with such a bias.
constexpr int64_t kDeepestProduct = 1 << 15;
constexpr float kLargestBias = 0x1p23F;

double lowest_level(DType dtype) { return dtype == DType::Int8 ? -128 : 0; }

// Multiplying and dividing by such a scale neither overflows nor loses digits.
bool is_moderate(std::optional<double> scale) {
  return scale && *scale >= 0x1p-40 && *scale <= 0x1p40;
}

// A single constant, which may still be waiting to be widened.
std::optional<double> known_value(const Graph& graph, NodeId id) {
  const Node& source = graph[view_source(graph, id)];
  const bool widens = source.op == Op::Cast && is_byte(graph[source.operands[0]].dtype);
  return uniform_value(graph, widens ? source.operands[0] : id);
}

bool is_positive_zero(const Graph& graph, NodeId id) {
  const std::optional<double> value = uniform_value(graph, id);
  return value == 0 && !std::signbit(*value);
}

// (float32(levels) - zeros) * scales
struct Dequantized {
  NodeId levels;
  // Vectors of one element, or of one for each place along `axis`.
  Match zeros = {};  // of the levels' type
  Match scales = {};
  std::optional<int64_t> axis = {};
};

// The one grid on which a whole tensor lies.
struct Grid {
  DType dtype;
  double scale;
  double zero;

  bool operator==(const Grid&) const = default;
};

std::optional<Grid> grid_of(const Graph& graph, const Dequantized& x) {
  const std::optional<double> scale = x.scales ? known_value(graph, *x.scales) : 1;
  const std::optional<double> zero = x.zeros ? known_value(graph, *x.zeros) : 0;
  if (!is_moderate(scale) || !zero) return {};
  return Grid{graph[x.levels].dtype, *scale, *zero};
}

NodeId with_number(Graph& graph, Op op, NodeId x, double number) {
  return graph.add(op, {x, graph.full(number, DType::Float32, graph[x].shape)});
}

NodeId dequantize(Graph& graph, NodeId levels, const Grid& grid) {
  const NodeId x = with_number(graph, Op::Subtract, graph.cast(levels, DType::Float32), grid.zero);
  return with_number(graph, Op::Multiply, x, grid.scale);
}

NodeId quantize(Graph& graph, NodeId x, const Grid& grid) {
  x = graph.add(Op::Rint, {with_number(graph, Op::Divide, x, grid.scale)});
  x = with_number(graph, Op::Add, x, grid.zero);
  x = with_number(graph, Op::Maximum, x, lowest_level(grid.dtype));
  return graph.cast(with_number(graph, Op::Minimum, x, lowest_level(grid.dtype) + 255), grid.dtype);
}

// An enlarged image is moved to the other grid while it is still small.
NodeId regrid(Graph& graph, NodeId levels, const Grid& from, const Grid& to) {
  if (from == to) return levels;
  const auto convert = [&](NodeId x) { return quantize(graph, dequantize(graph, x, from), to); };
  const Node view = graph[levels];
  if (view.op != Op::Reshape || graph[view.operands[0]].op != Op::Broadcast) return convert(levels);
  const Node repetition = graph[view.operands[0]];
  return graph.reshape(graph.broadcast(convert(repetition.operands[0]), repetition.shape),
                       view.shape);
}

// The operand and the grid of a Cast that ends what `quantize` spells out.
std::optional<std::pair<NodeId, Grid>> as_quantization(const Graph& graph, const Node& cast) {
  NodeId id = cast.operands[0];
  const auto peel = [&](Op op) {
    const Node& node = graph[id];
    const auto number = node.op == op ? known_value(graph, node.operands[1]) : std::nullopt;
    if (number) id = node.operands[0];
    return number;
  };
  const double lowest = lowest_level(cast.dtype);
  if (peel(Op::Minimum) != lowest + 255 || peel(Op::Maximum) != lowest) return {};
  const double zero = peel(Op::Add).value_or(0);
  if (graph[id].op != Op::Rint || graph[id].dtype != DType::Float32) return {};
  id = graph[id].operands[0];
  const double scale = peel(Op::Divide).value_or(1);
  return std::pair(id, Grid{cast.dtype, scale, zero});
}

// A broadcast operand as a vector, if it varies along no axis but that of `x`, which it may set.
Match as_vector(Graph& graph, NodeId id, Dequantized& x) {
  if (graph[id].op == Op::Broadcast) id = graph[id].operands[0];
  const Sizes& shape = graph[id].shape;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1) continue;
    if (x.axis.value_or(axis) != axis) return {};
    x.axis = axis;
  }
  return graph.reshape(id, {element_count(shape)});
}

// Whether a float32 node holds only values of this 8-bit type.
bool holds_levels(const Graph& graph, NodeId id, DType dtype) {
  const Node& source = graph[view_source(graph, id)];
  if (source.op == Op::Cast) return graph[source.operands[0]].dtype == dtype;
  if (source.op != Op::Constant) return false;
  const ConstBytes bytes = source.constant->load();
  const std::span values(reinterpret_cast<const float*>(bytes.get()), source.constant->size() / 4);
  return std::ranges::all_of(values, [lowest = lowest_level(dtype)](float x) {
    return x == std::floor(x) && x >= lowest && x <= lowest + 255;
  });
}

// Where an axis that is longer than 1 goes, if the view leaves it whole.
std::optional<int64_t> axis_after(const Node& view, const Sizes& before, int64_t axis) {
  if (view.op == Op::Transpose) return inverse_permutation(view.attributes.axes)[axis];
  if (view.op != Op::Reshape) return {};
  Sizes marks(before.size(), 0);
  marks[axis] = 1;
  const std::optional<Sizes> moved = across_unit_axes(marks, before, view.shape, 0);
  if (!moved) return {};
  return std::ranges::find(*moved, Size(1)) - moved->begin();
}

// A window that lay wholly in the padding would give -infinity, which no level stands for.
bool always_meets_input(const Attributes& pool) {
  for (size_t i = 0; i < 2; ++i) {
    for (const Size& pad : {pool.pad_before[i], pool.pad_after[i]}) {
      if (pad != 0 && (pool.dilations[i] > 1 || pad >= pool.window[i])) return false;
    }
  }
  return true;
}

class Keeper {
 public:
  Keeper(const Graph& graph, const std::function<bool(const Node&)>& is_native,
         const Evaluator& evaluate)
      : constant_(find_constant_nodes(graph)), is_native_(is_native), evaluate_(evaluate) {}

  Match operator()(const Rewrite& r) {
    const Node& node = r.node();
    if (node.op == Op::Cast && is_byte(node.dtype)) return requantized(r);
    if (node.dtype != DType::Float32 || node.operands.empty()) return {};
    if (node.op == Op::MatMul || node.op == Op::Conv2d) return product(r);
    if (node.op == Op::MaxPool2d) return pooled(r);
    if (node.op == Op::Add) return biased(r);
    if (node.op == Op::Divide) return divided(r);
    if (const std::optional<Dequantized> value = dequantized(r)) known_.emplace(r.id, *value);
    return {};
  }

 private:
  std::optional<Dequantized> find(NodeId id) const {
    const auto found = known_.find(id);
    return found == known_.end() ? std::nullopt : std::optional(found->second);
  }

  // What the node on offer is in terms of levels. Unless a later rule uses them, these nodes die.
  std::optional<Dequantized> dequantized(const Rewrite& r) const {
    const Node& node = r.node();
    Graph& graph = r.target;
    if (node.op == Op::Cast && is_byte(graph[r.operand(0)].dtype)) return Dequantized{r.operand(0)};
    std::optional<Dequantized> x = find(node.operands[0]);
    if (!x) return {};
    const DType dtype = graph[x->levels].dtype;
    if (node.op == Op::Subtract && !x->zeros && !x->scales) {
      const Match zeros = as_vector(graph, r.operand(1), *x);
      if (!zeros || !holds_levels(graph, *zeros, dtype)) return {};
      const std::optional<double> value = known_value(graph, *zeros);
      x->zeros = value ? graph.full(*value, dtype, {1}) : graph.cast(*zeros, dtype);
    } else if (node.op == Op::Multiply && !x->scales) {
      x->scales = as_vector(graph, r.operand(1), *x);
      if (!x->scales) return {};
    } else if (family(node.op) == Family::View || node.op == Op::Gather) {
      if (x->axis) {
        x->axis = axis_after(node, graph[x->levels].shape, *x->axis);
        if (!x->axis) return {};
      }
      std::vector<NodeId> operands = r.operands();
      operands[0] = x->levels;
      x->levels = graph.add_like(node, std::move(operands));
    } else if (node.op == Op::Pad && !x->axis && is_positive_zero(graph, r.operand(1))) {
      const std::optional<Grid> grid = grid_of(graph, *x);
      if (!grid) return {};
      x->levels = graph.add_like(node, {x->levels, graph.full(grid->zero, dtype, {})});
    } else {
      return {};
    }
    return x;
  }

  Match product(const Rewrite& r) {
    const Node& node = r.node();
    Graph& graph = r.target;
    const bool convolves = node.op == Op::Conv2d;
    NodeId weights = node.operands[1];
    if (!convolves && r.source[weights].op == Op::Broadcast)
      weights = r.source[weights].operands[0];
    const std::optional<Dequantized> x = find(node.operands[0]);
    const std::optional<Dequantized> w = find(weights);
    const Sizes& shape = r.source[weights].shape;
    const int64_t last = std::ssize(shape) - 1;
    const int64_t own = convolves ? 0 : last;
    if (!x || !w || x->axis || w->axis.value_or(own) != own || !constant_[weights] ||
        !is_fixed(shape)) {
      return {};
    }
    const Size columns = node.shape[convolves ? 1 : last];
    const Size depth = convolves ? shape[1] * shape[2] * shape[3] : graph[x->levels].shape[last];
    Node integers = node;
    integers.op = convolves ? Op::IntegerConv2d : Op::IntegerMatMul;
    integers.dtype = DType::Int32;
    const bool fits = convolves ? shape[2] * shape[3] <= kMostIntegerTaps
                                : shape[last - 1] == depth && shape[last] == columns &&
                                      element_count(shape) == depth * columns;
    if (!fits || depth > kDeepestProduct || !is_native_(integers)) return {};

    const auto spread = [&](Match vector, double absent, DType dtype, const Sizes& to) {
      if (!vector) return graph.full(absent, dtype, to);
      return to.empty() ? graph.reshape(*vector, {}) : graph.broadcast(*vector, to);
    };
    const NodeId sums = graph.add_like(
        integers, {x->levels, graph.reshape(w->levels, convolves ? shape : Sizes{depth, columns}),
                   spread(x->zeros, 0, graph[x->levels].dtype, {}),
                   spread(w->zeros, 0, graph[w->levels].dtype, {columns})});
    NodeId factors = graph.add(Op::Multiply, {spread(x->scales, 1, DType::Float32, {columns}),
                                              spread(w->scales, 1, DType::Float32, {columns})});
    if (convolves) factors = graph.reshape(factors, {1, columns, 1, 1});
    products_.insert(r.id);
    return graph.add(Op::Multiply,
                     {graph.cast(sums, DType::Float32), graph.broadcast(factors, node.shape)});
  }

  // Quantisers give a bias the product's own scale, so that it can join the sums.
  Match biased(const Rewrite& r) {
    const NodeId product = r.node().operands[0];
    if (!products_.contains(product) || r.uses[product] != 1) return {};
    Graph& graph = r.target;
    const std::vector<NodeId>& parts = graph[r.operand(0)].operands;
    const auto distinct = [&](NodeId id) {
      return graph[id].op == Op::Broadcast ? graph[id].operands[0] : id;
    };
    const NodeId bias = distinct(r.operand(1));
    const NodeId factors = distinct(parts[1]);
    const Sizes shape = graph[factors].shape;
    if (graph[bias].shape != shape) return {};
    const Graph recipe = subgraph(graph, {graph.add(Op::Divide, {bias, factors})});
    if (!recipe.inputs().empty() || !symbols_of(recipe).empty()) return {};
    const ConstBytes bytes = evaluate_(recipe);
    std::vector<int32_t> steps;
    for (const float step :
         std::span(reinterpret_cast<const float*>(bytes.get()), element_count(shape).fixed())) {
      const bool is_whole = std::abs(step - std::rint(step)) <= std::abs(step) * 0x1p-21F;
      if (!is_whole || std::abs(step) > kLargestBias) return {};
      steps.push_back(static_cast<int32_t>(std::rint(step)));
    }
    const NodeId whole = graph.add_constant(Constant::copy_of(steps.data(), 4 * std::ssize(steps)),
                                            DType::Int32, shape);
    const NodeId sums =
        graph.add(Op::Add, {graph[parts[0]].operands[0], graph.broadcast(whole, r.node().shape)});
    const NodeId result = graph.add(Op::Multiply, {graph.cast(sums, DType::Float32), parts[1]});
    biased_.insert(r.id);
    return result;
  }

  // `simplify` later moves the two divisions beneath their broadcasts.
  Match divided(const Rewrite& r) const {
    const NodeId dividend = r.node().operands[0];
    const Node& sum = r.source[dividend];
    const bool has_bias = !biased_.contains(dividend) && sum.op == Op::Add &&
                          r.source[sum.operands[1]].op == Op::Broadcast;
    const NodeId scaled = has_bias ? sum.operands[0] : dividend;
    if (!(products_.contains(scaled) || biased_.contains(scaled)) || r.uses[scaled] != 1 ||
        r.uses[dividend] != 1 || !is_moderate(uniform_value(r.target, r.operand(1)))) {
      return {};
    }
    Graph& graph = r.target;
    const auto divide = [&](NodeId id) { return graph.add(Op::Divide, {id, r.operand(1)}); };
    const std::vector<NodeId>& parts = graph[r.renamed[scaled]].operands;
    const NodeId result = graph.add(Op::Multiply, {parts[0], divide(parts[1])});
    return has_bias ? graph.add(Op::Add, {result, divide(r.renamed[sum.operands[1]])}) : result;
  }

  Match pooled(const Rewrite& r) {
    std::optional<Dequantized> x = find(r.node().operands[0]);
    const std::optional<Grid> grid = x ? grid_of(r.target, *x) : std::nullopt;
    if (!grid || !always_meets_input(r.node().attributes)) return {};
    x->levels = r.target.add_like(r.node(), {x->levels});
    known_.emplace(r.id, *x);
    return dequantize(r.target, x->levels, *grid);
  }

  Match requantized(const Rewrite& r) const {
    const auto match = as_quantization(r.source, r.node());
    if (!match) return {};
    const Grid& grid = match->second;
    const auto from_levels = [&](NodeId id) -> Match {
      const std::optional<Dequantized> x = find(id);
      const std::optional<Grid> own = x ? grid_of(r.target, *x) : std::nullopt;
      return own ? Match(regrid(r.target, x->levels, *own, grid)) : std::nullopt;
    };
    const Node& real = r.source[match->first];
    const auto is_known = [&](NodeId id) { return known_.contains(id); };
    if (real.op != Op::Concat || !std::ranges::all_of(real.operands, is_known)) {
      return from_levels(match->first);
    }
    std::vector<NodeId> parts;
    for (const NodeId part : real.operands) {
      const Match levels = from_levels(part);
      parts.push_back(levels ? *levels : quantize(r.target, r.renamed[part], grid));
    }
    return r.target.add_like(real, std::move(parts));
  }

  std::vector<bool> constant_;
  std::function<bool(const Node&)> is_native_;
  Evaluator evaluate_;
  // These are keyed by the source's nodes, and the first holds the target's.
  std::map<NodeId, Dequantized> known_;
  std::set<NodeId> products_;
  std::set<NodeId> biased_;  // products that have taken in their bias
};

}  // namespace

Graph keep_quantized(const Graph& graph, const std::function<bool(const Node&)>& is_native,
                     const Evaluator& evaluate) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.op == Op::Cast && is_byte(graph[node.operands[0]].dtype)) {
      return rewrite(graph, Keeper(graph, is_native, evaluate));
    }
  }
  return graph;
}

}  // namespace dmlx
