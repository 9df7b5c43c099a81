#include "graph/regions.h"

#include <algorithm>
#include <set>

namespace dmlx {
namespace {

// Guards stay where they are, as the front end's decisions hold for the whole graph.
std::vector<Check> take_checks(Graph& graph, size_t first,
                               const std::function<bool(const Check&)>& belongs) {
  std::vector<Check>& all = graph.checks();
  const auto taken = std::stable_partition(
      all.begin() + static_cast<ptrdiff_t>(std::min(first, all.size())), all.end(),
      [&](const Check& check) { return check.is_guard || !belongs(check); });
  std::vector<Check> result(taken, all.end());
  all.erase(taken, all.end());
  return result;
}

Sizes outer_sizes(const Graph& graph, const Graph& part) {
  std::vector<Symbol> used = symbols_of(part);
  for (const Check& check : part.checks()) {
    std::ranges::copy(check.condition.value.symbols(), std::back_inserter(used));
  }
  Sizes sizes;
  for (const Symbol symbol : std::set(used.begin(), used.end())) {
    const auto definer = graph.definers().find(symbol);
    if (definer == graph.definers().end() || part.definers().contains(symbol)) continue;
    const Sizes& defined = graph[definer->second].attributes.defines;
    sizes.push_back(*std::ranges::find(defined, symbol, &Size::symbol));
  }
  return sizes;
}

}  // namespace

std::vector<bool> find_recomputed(const Graph& graph) {
  std::vector<bool> foldable = find_constant_nodes(graph);
  std::vector<bool> recomputed(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    foldable[id] = foldable[id] && is_fixed(node) &&
                   std::ranges::all_of(node.operands, [&](NodeId x) { return foldable[x]; });
    recomputed[id] =
        foldable[id] || node.op == Op::Broadcast || node.op == Op::SizeValue || node.op == Op::Iota;
  }
  return recomputed;
}

Region cut_region(const Graph& graph, const std::function<bool(NodeId)>& inside,
                  const std::vector<bool>& recomputed, const std::vector<NodeId>& results,
                  const std::vector<NodeId>& parameters, std::vector<Check> checks) {
  Region region{{}, parameters, {}};
  std::map<NodeId, NodeId> renamed;
  for (const NodeId id : parameters) {
    Node input = graph.at(id);
    input.op = Op::Input;
    renamed[id] = region.graph.add_like(input, {});
  }

  std::set<NodeId> needed;
  std::vector<NodeId> pending = results;
  const auto need_definer = [&](NodeId definer) {
    if (inside(definer)) pending.push_back(definer);
  };
  for (const Check& check : checks) for_each_definer(graph, check.condition.value, need_definer);
  const auto is_own = [&](NodeId id) { return recomputed[id] || inside(id); };
  while (!pending.empty()) {
    const NodeId id = pending.back();
    pending.pop_back();
    const Node& node = graph.at(id);
    if (renamed.contains(id) || !needed.insert(id).second || !is_own(id)) continue;
    pending.insert(pending.end(), node.operands.begin(), node.operands.end());
    for_each_size(node.attributes,
                  [&](const Size& size) { for_each_definer(graph, size, need_definer); });
  }

  for (const NodeId id : needed) {
    const Node& node = graph[id];
    if (is_own(id)) {
      std::vector<NodeId> operands = node.operands;
      for (NodeId& operand : operands) operand = renamed.at(operand);
      renamed[id] = region.graph.add_copy(graph, id, std::move(operands));
    } else {
      renamed[id] = region.graph.add_input(node.label, node.dtype, node.shape);
      region.inputs.push_back(id);
    }
  }
  for (const NodeId id : results) region.graph.add_output(renamed.at(id));
  region.graph.checks() = std::move(checks);
  region.outer_sizes = outer_sizes(graph, region.graph);
  return region;
}

Region cut_branch(Graph& graph, NodeId first_node, size_t first_check,
                  const std::vector<NodeId>& results) {
  const auto inside = [&](NodeId id) { return id >= first_node && graph[id].op != Op::Input; };
  return cut_region(graph, inside, find_recomputed(graph), results, {},
                    take_checks(graph, first_check, [](const Check&) { return true; }));
}

Region cut_loop_body(Graph& graph, const std::vector<NodeId>& parameters,
                     const std::vector<NodeId>& results) {
  std::vector<bool> varies(graph.size());
  for (const NodeId id : parameters) varies.at(id) = true;
  for (NodeId id = 0; id < graph.size(); ++id) {
    for_each_dependency(graph, id, [&](NodeId x) { varies[id] = varies[id] || varies[x]; });
  }
  const auto check_varies = [&](const Check& check) {
    bool any = false;
    for_each_definer(graph, check.condition.value, [&](NodeId x) { any = any || varies[x]; });
    return any;
  };
  return cut_region(
      graph, [&](NodeId id) { return varies[id]; }, find_recomputed(graph), results, parameters,
      take_checks(graph, 0, check_varies));
}

}  // namespace dmlx
