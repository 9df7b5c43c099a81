#include "plan/fusion.h"

#include <algorithm>

namespace dmlx {
namespace {

constexpr size_t kMaxTerms = 64;

// Besides the root of the one group that reads a node:
constexpr NodeId kUnread = -1;
constexpr NodeId kStored = -2;  // an output, or read by several groups or by another kind of step

// Adds an element-wise node to the group, unless the kernel would grow past its limits.
bool try_join(const Graph& graph, const PlanOptions& options, FusedGroup& group, NodeId id) {
  std::vector<NodeId> leaves = group.leaves;
  std::erase(leaves, id);
  for (const NodeId operand : graph[id].operands) {
    if (std::ranges::find(leaves, operand) == leaves.end()) leaves.push_back(operand);
  }
  const size_t loads =
      std::ranges::count(leaves, nullptr, [&](NodeId leaf) { return scalar_source(graph, leaf); });
  const size_t terms = group.members.size() + 1 + leaves.size() + (group.producer ? 1 : 0);
  if (!group.members.empty() && (loads > options.max_loads || terms > kMaxTerms)) {
    return false;
  }
  group.members.insert(group.members.begin(), id);
  group.leaves = std::move(leaves);
  return true;
}

bool takes_epilogue(const Node& node, const PlanOptions& options) {
  return has_trait(node.op, kProduces) && options.takes_epilogue && options.takes_epilogue(node);
}

// For each node, the last kernel that it is or that it follows element-wise, or -1.
std::vector<NodeId> find_last_producers(const Graph& graph) {
  std::vector<NodeId> last(graph.size(), -1);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (has_trait(graph[id].op, kProduces)) last[id] = id;
    if (family(graph[id].op) != Family::Elementwise) continue;
    for (const NodeId operand : graph[id].operands) last[id] = std::max(last[id], last[operand]);
  }
  return last;
}

}  // namespace

// From the outputs back, a node joins a group when nothing outside that group reads it.
Fusion fuse(const Graph& graph, const PlanOptions& options) {
  Fusion fusion{{}, std::vector<bool>(graph.size())};
  std::vector<NodeId> reader(graph.size(), kUnread);
  for (const NodeId id : graph.outputs()) reader[id] = kStored;
  // A group has one producer. Another's results are best stored once they have become bytes, or
  // once its integer sums have been scaled.
  const std::vector<NodeId> producers = find_last_producers(graph);
  const auto ends_other_kernel = [&](NodeId id) {
    const Node& node = graph[id];
    const Node& first = graph[node.operands[0]];
    const bool scales_sums = node.op == Op::Multiply && first.op == Op::Cast &&
                             graph[first.operands[0]].dtype == DType::Int32;
    return (scales_sums || (node.op == Op::Cast && is_byte(node.dtype))) && producers[id] >= 0 &&
           producers[id] != producers[reader[id]];
  };

  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    FusedGroup* group = reader[id] >= 0 ? &fusion.groups[reader[id]] : nullptr;
    NodeId root = kStored;
    if (family(node.op) == Family::Elementwise) {
      fusion.absorbed[id] =
          group != nullptr && !ends_other_kernel(id) && try_join(graph, options, *group, id);
      root = fusion.absorbed[id] ? reader[id] : id;
      if (root == id) try_join(graph, options, fusion.groups[id], id);
    } else if (group != nullptr && !group->producer && takes_epilogue(node, options)) {
      fusion.absorbed[id] = true;
      group->producer = id;
      std::erase(group->leaves, id);
    }
    for (const NodeId operand : node.operands) {
      reader[operand] = reader[operand] == kUnread || reader[operand] == root ? root : kStored;
    }
  }
  return fusion;
}

}  // namespace dmlx
