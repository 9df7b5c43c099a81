#include <algorithm>
#include <map>
#include <set>

#include "passes/passes.h"
#include "passes/rewrite.h"
#include "passes/weight_matrix.h"

namespace dmlx {
namespace {

// Every Vulkan device can bind this much at once.
constexpr int64_t kMostBytes = int64_t{1} << 27;
constexpr NodeId kNone = -1;

bool shows_constant(const Graph& graph, NodeId id) {
  return graph[view_source(graph, id)].op == Op::Constant;
}

struct Member {
  NodeId product;
  WeightMatrix weights;
  NodeId result;        // the product, or its sum with a bias
  NodeId bias = kNone;  // before it is broadcast
};

using Group = std::vector<Member>;

// Who reads each node's value.
struct Readers {
  explicit Readers(const Graph& graph)
      : only(graph.size(), kNone), step(graph.size(), kNone), through_views(graph.size()) {
    const std::vector<int32_t> uses = count_uses(graph);
    for (const NodeId id : graph.outputs()) {
      ++through_views[view_source(graph, id)];
      step[id] = id;
    }
    for (NodeId id = graph.size(); id-- > 0;) {
      const Family kind = family(graph[id].op);
      const bool joins_reader = kind == Family::Elementwise && only[id] != kNone &&
                                family(graph[only[id]].op) == Family::Elementwise;
      const NodeId own_step = joins_reader ? step[id] : id;
      for (const NodeId operand : graph[id].operands) {
        if (uses[operand] == 1) only[operand] = id;
        if (kind == Family::View) continue;
        ++through_views[view_source(graph, operand)];
        if (kind != Family::Attention) step[operand] = own_step;
      }
    }
  }

  std::vector<NodeId> only;
  // The step that it would take, if the value were a slice: the formula that could have been its
  // epilogue, or a copy.
  std::vector<NodeId> step;
  std::vector<int32_t> through_views;
};

std::optional<Member> as_member(const Graph& graph, const Readers& readers, NodeId id) {
  const Node& node = graph[id];
  if ((node.op != Op::MatMul && node.op != Op::QuantizedMatMul) ||
      !is_float(graph[node.operands[0]].dtype) ||
      !std::all_of(node.operands.begin() + 1, node.operands.end(),
                   [&](NodeId x) { return shows_constant(graph, x); })) {
    return {};
  }
  const std::optional<WeightMatrix> weights = weight_matrix(graph, node.operands[1]);
  if (!weights) return {};
  Member member{id, *weights, id};
  const NodeId sum = readers.only[id];
  if (sum == kNone || graph[sum].op != Op::Add) return member;
  NodeId bias = graph[sum].operands[graph[sum].operands[0] == id ? 1 : 0];
  if (graph[bias].op == Op::Broadcast) bias = graph[bias].operands[0];
  if (shows_constant(graph, bias) && is_fixed(graph[bias]) &&
      graph[bias].shape.back() == weights->columns &&
      element_count(graph[bias].shape) == weights->columns) {
    member.result = sum;
    member.bias = bias;
  }
  return member;
}

// Products merge only with those whose weights are stored alike.
Fingerprint kind_of(const Graph& graph, const Member& member) {
  const Node& product = graph[member.product];
  const Node& weights = graph[member.weights.source];
  return Fingerprint()
      .with(product.operands[0])
      .with(static_cast<int64_t>(weights.dtype))
      .with(is_integer(weights.dtype) ? weights.constant->source()->value_bits() : 0)
      .with(int64_t{member.weights.by_columns})
      .with(product.attributes.window)
      .with(int64_t{product.attributes.rounds});
}

bool adds_steps(const Group& group, const Readers& readers) {
  std::set<NodeId> steps;
  for (const Member& member : group) steps.insert(readers.step[member.result]);
  steps.erase(kNone);
  return steps.size() >= group.size();
}

std::vector<Group> find_groups(const Graph& graph) {
  const Readers readers(graph);
  std::vector<Group> groups;
  std::map<Fingerprint, std::pair<size_t, int64_t>> open;  // a group, and its bytes so far
  for (NodeId id = 0; id < graph.size(); ++id) {
    const std::optional<Member> member = as_member(graph, readers, id);
    if (!member) continue;
    const int64_t size = graph[member->weights.source].bytes().fixed();
    auto& [index, bytes] = open[kind_of(graph, *member)];
    if (bytes == 0 || bytes + size > kMostBytes) {
      index = groups.size();
      bytes = 0;
      groups.emplace_back();
    }
    bytes += size;
    groups[index].push_back(*member);
  }
  std::erase_if(groups, [&](const Group& x) { return x.size() < 2 || adds_steps(x, readers); });

  // A weight that is also read in other company would be held twice.
  const auto sources_of = [](const Group& group) {
    std::vector<NodeId> sources;
    for (const Member& member : group) sources.push_back(member.weights.source);
    return sources;
  };
  std::map<std::vector<NodeId>, int32_t> repeats;
  for (const Group& group : groups) ++repeats[sources_of(group)];
  std::erase_if(groups, [&](const Group& group) {
    const std::vector<NodeId> sources = sources_of(group);
    const int32_t count = repeats[sources];
    return std::ranges::any_of(sources, [&](NodeId x) { return readers.through_views[x] > count; });
  });
  return groups;
}

// The target may not have these nodes yet, since the merged product takes the first one's place.
NodeId copy_of_constant(const Rewrite& r, NodeId id) {
  std::vector<NodeId> views;
  for (; r.source[id].op != Op::Constant; id = r.source[id].operands[0]) views.push_back(id);
  NodeId copy = r.target.add_copy(r.source, id, {});
  for (; !views.empty(); views.pop_back()) copy = r.target.add_copy(r.source, views.back(), {copy});
  return copy;
}

// One operand of all the members. Weights are joined as they are stored, which moves no element
// within them.
NodeId side_by_side(const Rewrite& r, const Group& group, size_t slot, int64_t columns) {
  Graph& graph = r.target;
  std::vector<NodeId> ids;
  std::vector<WeightMatrix> matrices;
  for (const Member& member : group) {
    ids.push_back(r.source[member.product].operands[slot]);
    const std::optional<WeightMatrix> matrix = weight_matrix(r.source, ids.back());
    if (matrix && (matrices.empty() || matrices[0].by_columns == matrix->by_columns)) {
      matrices.push_back(*matrix);
    }
  }
  const Node& first = r.source[ids[0]];
  const std::optional<double> value = uniform_value(r.source, ids[0]);
  if (value &&
      std::ranges::all_of(ids, [&](NodeId x) { return uniform_value(r.source, x) == value; })) {
    return graph.full(*value, first.dtype, {first.shape[0], columns});
  }
  const bool as_stored = matrices.size() == ids.size();
  for (size_t i = 0; i < ids.size(); ++i) {
    ids[i] = copy_of_constant(r, as_stored ? matrices[i].source : ids[i]);
    if (as_stored) ids[i] = graph.reshape(ids[i], matrices[i].stored_shape());
  }
  if (!as_stored || !matrices[0].by_columns) return graph.add(Op::Concat, ids, {.axes = {1}});
  return graph.transpose(graph.add(Op::Concat, ids, {.axes = {0}}), {1, 0});
}

NodeId merged_product(const Rewrite& r, const Group& group) {
  Graph& graph = r.target;
  const Node& first = r.source[group[0].product];
  int64_t columns = 0;
  for (const Member& member : group) columns += member.weights.columns;
  std::vector<NodeId> operands = {r.renamed[first.operands[0]]};
  for (size_t slot = 1; slot < first.operands.size(); ++slot) {
    Sizes shape = r.source[first.operands[slot]].shape;
    shape.back() = columns;
    operands.push_back(graph.broadcast(side_by_side(r, group, slot, columns), std::move(shape)));
  }
  const NodeId product = graph.add_like(first, std::move(operands));
  if (std::ranges::all_of(group, [](const Member& x) { return x.bias == kNone; })) return product;
  std::vector<NodeId> biases;
  for (const Member& member : group) {
    const Sizes line = {member.weights.columns};
    // Adding a negative zero changes nothing, not even a zero's sign.
    biases.push_back(member.bias == kNone ? graph.full(-0.0, first.dtype, line)
                                          : graph.reshape(copy_of_constant(r, member.bias), line));
  }
  const NodeId bias = graph.add(Op::Concat, std::move(biases), {.axes = {0}});
  return graph.add(Op::Add, {product, graph.broadcast(bias, graph[product].shape)});
}

}  // namespace

Graph merge_products(const Graph& graph) {
  const std::vector<Group> groups = find_groups(graph);
  if (groups.empty()) return graph;
  std::map<NodeId, std::pair<size_t, int64_t>> places;  // a result's group and first column
  for (size_t index = 0; index < groups.size(); ++index) {
    int64_t column = 0;
    for (const Member& member : groups[index]) {
      places[member.result] = {index, column};
      column += member.weights.columns;
    }
  }
  std::vector<NodeId> merged(groups.size(), kNone);
  return rewrite(graph, [&](const Rewrite& r) -> std::optional<NodeId> {
    const auto place = places.find(r.id);
    if (place == places.end()) return {};
    const auto [index, column] = place->second;
    if (merged[index] == kNone) merged[index] = merged_product(r, groups[index]);
    const size_t rank = r.node().shape.size();
    Attributes slice{.shape = r.node().shape, .starts = Sizes(rank, 0), .steps = Shape(rank, 1)};
    slice.starts.back() = column;
    return r.target.add(Op::Slice, {merged[index]}, std::move(slice));
  });
}

}  // namespace dmlx
