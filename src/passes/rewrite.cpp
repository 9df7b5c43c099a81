#include "passes/rewrite.h"

#include <algorithm>
#include <stdexcept>

#include "base/interrupt.h"

namespace dmlx {
namespace {

std::vector<NodeId> rename(std::vector<NodeId> ids, const std::vector<NodeId>& renamed) {
  for (NodeId& id : ids) id = renamed[id];
  return ids;
}

}  // namespace

std::vector<NodeId> Rewrite::operands() const { return rename(node().operands, renamed); }

Graph rewrite(const Graph& graph, const Rule& rule) {
  const std::vector<int32_t> uses = count_uses(graph);
  std::vector<NodeId> renamed(graph.size());
  Graph target;
  for (NodeId id = 0; id < graph.size(); ++id) {
    check_interrupt_every(4096, id);
    const Node& node = graph[id];
    const Rewrite offer{graph, uses, renamed, target, id};
    target.set_label(node.label);
    const std::optional<NodeId> result = node.op == Op::Input ? std::nullopt : rule(offer);
    if (result && (target[*result].dtype != node.dtype || target[*result].shape != node.shape)) {
      throw std::logic_error(
          text("a rewrite turned {} into {}", describe(node), describe(target[*result])));
    }
    renamed[id] = result ? *result : target.add_copy(graph, id, offer.operands());
  }
  for (const NodeId id : graph.outputs()) target.add_output(renamed[id]);
  return remove_dead_nodes(target);
}

Graph remove_dead_nodes(const Graph& graph) {
  std::vector<char> live(graph.size());
  for (const NodeId id : graph.inputs()) live[id] = 1;
  for (const NodeId id : graph.outputs()) live[id] = 1;
  const auto keep = [&](NodeId id) { live[id] = 1; };
  for (const Check& check : graph.checks()) for_each_definer(graph, check.condition.value, keep);
  for (NodeId id = graph.size(); id-- > 0;) {
    if (live[id]) for_each_dependency(graph, id, keep);
  }
  if (std::ranges::count(live, 0) == 0) return graph;

  std::vector<NodeId> renamed(graph.size());
  Graph target;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (live[id]) renamed[id] = target.add_copy(graph, id, rename(graph[id].operands, renamed));
  }
  for (const NodeId id : graph.outputs()) target.add_output(renamed[id]);
  target.checks() = graph.checks();
  return target;
}

std::optional<Sizes> across_unit_axes(const Sizes& values, const Sizes& from, const Sizes& to,
                                      int64_t fill) {
  if (element_count(from) != element_count(to)) return {};
  Sizes result(to.size(), fill);
  size_t source = 0;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (to[axis] == 1) continue;
    while (source < from.size() && from[source] == 1) ++source;
    if (source == from.size() || from[source] != to[axis]) return {};
    result[axis] = values[source++];
  }
  return result;
}

}  // namespace dmlx
