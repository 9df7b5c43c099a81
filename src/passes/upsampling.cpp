// Along one axis, with u[i] = x[i / 2] and the weights (a, b, c):
//
//   y[2i]     = a x[i - 1] + (b + c) x[i]
//   y[2i + 1] = (a + b) x[i] + c x[i + 1]
//
// So each of an output's four phases is a 2 x 2 convolution of x, padded on one side.
#include <algorithm>
#include <array>
#include <map>

#include "passes/layers.h"
#include "passes/magnitudes.h"
#include "passes/recognize/patterns.h"

namespace dmlx {
namespace {

using patterns::Match;
using patterns::operand_of;

// With fewer, reading 16/9 as many weights takes longer than the work that is spared.
constexpr int64_t kLeastPixels = 256;
constexpr double kLargestWeight = 0x1p12;  // four of them add up within float16's range

// By row, then column: phase 2a + b holds the pixels [2i + a, 2j + b].
using Phases = std::array<NodeId, 4>;

// x [N, C, H, W], given its pixels repeated twice each way.
Match doubled(Graph& g, NodeId id) {
  const Match spread = operand_of(g, id, Op::Reshape);
  const Match x = operand_of(g, spread, Op::Broadcast);
  if (!spread || !x || g[*x].shape.size() != 6) return {};
  const Sizes& to = g[id].shape;
  const Size height = g[*x].shape[2];
  const Size width = g[*x].shape[4];
  const bool doubles = g[*x].shape == Sizes{to[0], to[1], height, 1, width, 1} &&
                       g[*spread].shape == Sizes{to[0], to[1], height, 2, width, 2} &&
                       to[2] == 2 * height;
  if (!doubles) return {};
  const NodeId source = operand_of(g, x, Op::Reshape).value_or(*x);
  return g.reshape(source, {to[0], to[1], height, width});
}

// Whether a phase adds tap `from` of three into its tap `to` of two.
bool is_added(int64_t phase, int64_t from, int64_t to) { return (from > phase ? 1 : 0) == to; }

// As a product with ones and zeros, which is much quicker than sums along such short axes.
NodeId folded_taps(Graph& g, NodeId weights, int64_t row, int64_t column) {
  std::array<float, 36> sums = {};
  for (int64_t from = 0; from < 9; ++from) {
    for (int64_t to = 0; to < 4; ++to) {
      const bool adds = is_added(row, from / 3, to / 2) && is_added(column, from % 3, to % 2);
      sums.at(4 * from + to) = adds ? 1 : 0;
    }
  }
  const NodeId table =
      g.add_constant(Constant::copy_of(sums.data(), sizeof(sums)), DType::Float32, {9, 4});
  const Sizes& shape = g[weights].shape;
  const NodeId taps = g.add(
      Op::MatMul, {g.reshape(weights, {shape[0] * shape[1], 9}), g.cast(table, g[weights].dtype)});
  return g.reshape(taps, {shape[0], shape[1], 2, 2});
}

std::optional<Phases> convolved(const Rewrite& r) {
  Graph& g = r.target;
  const Attributes& given = r.node().attributes;
  const NodeId weights = r.operand(1);
  const Sizes& shape = r.node().shape;
  const Shape ones = {1, 1};
  if (g[weights].shape[2] != 3 || g[weights].shape[3] != 3 || given.steps != ones ||
      given.dilations != ones || given.pad_before != to_sizes(ones) ||
      given.pad_after != to_sizes(ones) || !is_fixed(g[weights]) ||
      hint(shape[0] * shape[2] * shape[3]) < 4 * kLeastPixels) {
    return {};
  }
  const Match x = doubled(g, r.operand(0));
  const std::optional<Magnitudes> sizes = x ? magnitudes_of(g, weights) : std::nullopt;
  if (!x || !sizes || !sizes->all_finite || sizes->largest > kLargestWeight) return {};
  Phases phases = {};
  for (int64_t phase = 0; phase < 4; ++phase) {
    const int64_t row = phase / 2;
    const int64_t column = phase % 2;
    Attributes attributes = given;
    attributes.pad_before = {1 - row, 1 - column};
    attributes.pad_after = {row, column};
    const NodeId taps = folded_taps(g, weights, row, column);
    phases[phase] = g.add(Op::Conv2d, {*x, taps}, std::move(attributes));
  }
  return phases;
}

NodeId interleaved(Graph& g, Phases phases, const Sizes& shape) {
  for (NodeId& phase : phases) {
    const Sizes& small = g[phase].shape;
    phase = g.reshape(phase, {small[0], small[1], small[2], 1, small[3], 1});
  }
  const NodeId even = g.add(Op::Concat, {phases[0], phases[1]}, {.axes = {5}});
  const NodeId odd = g.add(Op::Concat, {phases[2], phases[3]}, {.axes = {5}});
  return g.reshape(g.add(Op::Concat, {even, odd}, {.axes = {3}}), shape);
}

// A bias and an activation are applied to each phase, and so stay with their convolutions. The
// forms of a value that nothing reads are dropped as dead.
class Splitter {
 public:
  std::optional<NodeId> operator()(const Rewrite& r) {
    std::optional<Phases> phases;
    if (r.node().op == Op::Conv2d) phases = convolved(r);
    if (family(r.node().op) == Family::Elementwise) phases = applied(r);
    if (!phases) return {};
    values_.emplace(r.id, *phases);
    return interleaved(r.target, *phases, r.node().shape);
  }

 private:
  std::optional<Phases> applied(const Rewrite& r) const {
    Graph& g = r.target;
    const std::vector<NodeId>& operands = r.node().operands;
    const auto is_split = [&](NodeId id) { return values_.contains(id); };
    const auto fits = [&](NodeId id) {
      const Match source = operand_of(r.source, id, Op::Broadcast);
      return is_split(id) ||
             (source && r.source[*source].shape[2] == 1 && r.source[*source].shape[3] == 1);
    };
    const auto model = std::ranges::find_if(operands, is_split);
    if (model == operands.end() || !std::ranges::all_of(operands, fits)) return {};
    Phases phases = values_.at(*model);
    const Sizes& shape = g[phases[0]].shape;
    for (size_t phase = 0; phase < phases.size(); ++phase) {
      std::vector<NodeId> parts = operands;
      for (NodeId& id : parts) {
        id = is_split(id) ? values_.at(id)[phase]
                          : g.broadcast(r.renamed[r.source[id].operands[0]], shape);
      }
      phases[phase] = g.add_like(r.node(), std::move(parts));
    }
    return phases;
  }

  std::map<NodeId, Phases> values_;  // by source node
};

}  // namespace

Graph convolve_before_upsampling(const Graph& graph) { return rewrite(graph, Splitter()); }

}  // namespace dmlx
