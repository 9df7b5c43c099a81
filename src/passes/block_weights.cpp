#include "passes/block_weights.h"

#include <map>
#include <set>

#include "passes/lazy_constants.h"
#include "passes/packed_weights.h"
#include "passes/rewrite.h"
#include "passes/rounded_weights.h"
#include "passes/weight_matrix.h"

namespace dmlx {
namespace {

// In elements. Smaller weights stay in cache anyway.
constexpr int64_t kLargeMatrix = 1 << 14;
// Tables of positions and rotations are small or narrow, and need their digits.
constexpr int64_t kLargeTable = 1 << 20;
constexpr int64_t kWidestRotations = 256;

bool takes_packed_weights(const Node& node) {
  return is_float(node.dtype) && node.dtype != DType::Float64;
}

// The weights that a product or a gather reads.
struct Reading {
  WeightMatrix matrix;
  bool is_table;
  bool on_left;  // the matrix is then that of the transposed product
};

WeightMatrix transposed(WeightMatrix matrix) {
  return {matrix.source, matrix.columns, matrix.depth, !matrix.by_columns};
}

std::optional<Reading> reading_of(const Graph& graph, const std::vector<bool>& constant,
                                  NodeId id) {
  const Node& node = graph[id];
  if (constant[id] || !takes_packed_weights(node)) return {};
  const bool is_table =
      node.op == Op::Gather && node.shape.size() == 2 && node.attributes.axes[0] == 0;
  if (!is_table && node.op != Op::MatMul) return {};
  const bool on_left = is_table || !constant[node.operands[1]];
  const std::optional<WeightMatrix> matrix = weight_matrix(graph, node.operands[on_left ? 0 : 1]);
  if (!matrix || !constant[matrix->source]) return {};
  return Reading{on_left ? transposed(*matrix) : *matrix, is_table, on_left};
}

NodeId gathered(const Rewrite& r, PackedRows table) {
  Graph& graph = r.target;
  for (NodeId* part : {&table.levels, &table.scales, &table.zeros}) {
    const Sizes shape = {r.node().shape[0], graph[*part].shape[1]};
    if (const Node* scalar = scalar_source(graph, *part)) {
      *part = graph.broadcast(graph.add_constant(scalar->constant, scalar->dtype, {}), shape);
    } else {
      *part = graph.add_like(r.node(), {*part, r.operand(1)});
    }
  }
  return graph.cast(widened_rows(graph, table), r.node().dtype);
}

NodeId read_packed(const Rewrite& r, const Reading& reading, const PackedRows& weights,
                   bool rounds) {
  if (reading.is_table) return gathered(r, weights);
  Graph& graph = r.target;
  const size_t rank = r.node().shape.size();
  const Axes order = reading.on_left ? swap_last_two(rank) : all_axes(rank);
  const NodeId a = graph.transpose(r.operand(reading.on_left ? 1 : 0), order);
  const Sizes shape = permute(r.node().shape, order);
  const Size rows = element_count(Sizes(shape.begin(), shape.end() - 1));
  std::vector<NodeId> operands = {graph.reshape(a, {rows, reading.matrix.depth})};
  for (const NodeId part : {weights.levels, weights.scales, weights.zeros}) {
    operands.push_back(graph.transpose(part, {1, 0}));
  }
  const NodeId product = graph.add(Op::QuantizedMatMul, std::move(operands),
                                   {.window = {weights.group}, .rounds = rounds});
  return graph.transpose(graph.reshape(product, shape), order);
}

// Weights that a graph widens

// Scales or zero points, before they were spread over a matrix.
struct PerBlock {
  NodeId distinct;
  int64_t groups;   // 1 if they are alike all along a column
  int64_t group;    // or else how many rows are alike
  int64_t columns;  // 1 if they are alike in all columns
};

std::optional<PerBlock> blocks_of(const Graph& graph, NodeId id, const WeightMatrix& matrix) {
  if (scalar_source(graph, id) != nullptr)
    return PerBlock{view_source(graph, id), 1, matrix.depth, 1};
  const size_t depth_axis = matrix.by_columns ? 1 : 0;
  if (graph[id].op == Op::Broadcast) {
    const NodeId line = graph[id].operands[0];
    if (graph[line].shape[depth_axis] != 1) return {};
    return PerBlock{line, 1, matrix.depth, graph[line].shape[1 - depth_axis].fixed()};
  }
  // Each is repeated along a new axis, as `repeat` does it, and a short last block is cut off.
  if (graph[id].op == Op::Slice) {
    const Attributes& slice = graph[id].attributes;
    if (slice.starts != Sizes{0, 0} || slice.steps != Shape{1, 1}) return {};
    id = graph[id].operands[0];
  }
  if (graph[id].op != Op::Reshape) return {};
  const Node& repeated = graph[graph[id].operands[0]];
  if (repeated.op != Op::Broadcast || !is_fixed(repeated) || repeated.shape.size() != 4) return {};
  const int64_t group = repeated.shape[depth_axis + 2].fixed();
  const int64_t groups = ceil_div(matrix.depth, group);
  const Sizes distinct =
      matrix.by_columns ? Sizes{matrix.columns, 1, groups, 1} : Sizes{1, groups, 1, matrix.columns};
  if (graph[repeated.operands[0]].shape != distinct ||
      graph[id].shape[1 - depth_axis] != matrix.columns) {
    return {};
  }
  return PerBlock{repeated.operands[0], groups, group, matrix.columns};
}

NodeId beneath_float_cast(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  return node.op == Op::Cast && takes_packed_weights(graph[node.operands[0]]) ? node.operands[0]
                                                                              : id;
}

std::optional<PackedRows> widened_by_graph(const Rewrite& r, const WeightMatrix& matrix) {
  const Graph& g = r.source;
  const Node& scaled = g[beneath_float_cast(g, matrix.source)];
  if (scaled.op != Op::Multiply || scaled.dtype != DType::Float32 ||
      scaled.shape != matrix.stored_shape()) {
    return {};
  }
  const Node& centred = g[scaled.operands[0]];
  const bool has_zeros = centred.op == Op::Subtract;
  const Node& wide = has_zeros ? g[centred.operands[0]] : centred;
  if (wide.op != Op::Cast) return {};
  const DType stored = g[wide.operands[0]].dtype;
  const std::optional<PerBlock> scales = blocks_of(g, scaled.operands[1], matrix);
  const std::optional<PerBlock> zeros =
      has_zeros ? blocks_of(g, centred.operands[1], matrix) : scales;
  if (!is_integer(stored) || item_size(stored) != 1 || !scales || !zeros ||
      (zeros->groups > 1 && zeros->group != scales->group)) {
    return {};
  }

  Graph& graph = r.target;
  const Axes order = matrix.by_columns ? Axes{0, 1} : Axes{1, 0};
  const Sizes shape = {matrix.columns, scales->groups};
  const auto spread = [&](const PerBlock& values) {
    const Sizes own = permute(Sizes{values.columns, values.groups}, order);
    return graph.broadcast(graph.transpose(graph.reshape(r.renamed[values.distinct], own), order),
                           shape);
  };
  return PackedRows{graph.transpose(r.renamed[wide.operands[0]], order), spread(*scales),
                    has_zeros ? spread(*zeros) : graph.full(0, DType::Float32, shape),
                    scales->group};
}

// Weights that are rounded here

class Quantizer {
 public:
  Quantizer(const Graph& graph, int bits, const Evaluator& evaluate)
      : bits_(bits), evaluate_(evaluate), readings_(graph.size()) {
    const std::vector<bool> constant = find_constant_nodes(graph);
    for (NodeId id = 0; id < graph.size(); ++id) {
      std::optional<Reading> reading = reading_of(graph, constant, id);
      if (!reading) continue;
      WeightMatrix& matrix = reading->matrix;
      const Node& source = graph[matrix.source];
      // An exact product of integers may be spelled with floats.
      const bool holds_integers =
          source.op == Op::Cast && !is_float(graph[source.operands[0]].dtype);
      if (holds_integers || matrix.depth < kRoundedBlock ||
          matrix.depth * matrix.columns < kLargeMatrix) {
        continue;
      }
      matrix.source = beneath_float_cast(graph, matrix.source);
      (reading->is_table ? tables_ : factors_).insert(key_of(matrix));
      readings_[id] = reading;
    }
  }

  std::optional<NodeId> operator()(const Rewrite& r) {
    const Node& node = r.node();
    if (node.op == Op::QuantizedMatMul && is_float(r.source[node.operands[0]].dtype)) {
      Attributes attributes = node.attributes;
      attributes.rounds = true;
      return r.target.add(node.op, r.operands(), std::move(attributes));
    }
    const std::optional<Reading>& reading = readings_[r.id];
    if (!reading) return {};
    const WeightMatrix& matrix = reading->matrix;
    const Key key = key_of(matrix);
    if (!factors_.contains(key) &&
        (matrix.depth <= kWidestRotations || matrix.depth * matrix.columns < kLargeTable)) {
      return {};
    }
    if (!rounded_.contains(key)) {
      const std::optional<PackedRows> rows = round(r, matrix, tables_.contains(key) ? 8 : bits_);
      if (!rows) return {};
      rounded_.emplace(key, *rows);
    }
    return read_packed(r, *reading, rounded_.at(key), true);
  }

 private:
  using Key = std::tuple<NodeId, int64_t, bool>;

  static Key key_of(const WeightMatrix& x) { return {x.source, x.depth, x.by_columns}; }

  std::optional<PackedRows> round(const Rewrite& r, const WeightMatrix& matrix, int bits) const {
    Graph& graph = r.target;
    const Graph recipe = subgraph(graph, {graph.cast(r.renamed[matrix.source], DType::Float32)});
    if (!symbols_of(recipe).empty()) return {};
    const std::string subject = text("the weight of {}", describe(r.node()));
    const auto [levels, scales] =
        round_weights(lazy_constant(recipe, evaluate_), matrix, bits, subject);
    const Sizes grid = {matrix.columns, ceil_div(matrix.depth, kRoundedBlock)};
    return PackedRows{graph.add_constant(levels, DType::Int8, {matrix.columns, matrix.depth}),
                      graph.add_constant(scales, DType::Float32, grid),
                      graph.full(0, DType::Float32, grid), kRoundedBlock};
  }

  int bits_;
  Evaluator evaluate_;
  std::vector<std::optional<Reading>> readings_;
  std::set<Key> tables_;
  std::set<Key> factors_;  // of products
  std::map<Key, PackedRows> rounded_;
};

}  // namespace

Graph keep_weights_packed(const Graph& graph) {
  const std::vector<bool> constant = find_constant_nodes(graph);
  return rewrite(graph, [&](const Rewrite& r) -> std::optional<NodeId> {
    const std::optional<Reading> reading = reading_of(graph, constant, r.id);
    if (!reading) return {};
    const std::optional<PackedRows> rows = widened_by_graph(r, reading->matrix);
    if (!rows || !(reading->is_table || is_packable(reading->matrix.depth, rows->group))) return {};
    return read_packed(r, *reading, *rows, false);
  });
}

Graph quantize_weights(const Graph& graph, int bits, const Evaluator& evaluate) {
  return rewrite(graph, Quantizer(graph, bits, evaluate));
}

}  // namespace dmlx
