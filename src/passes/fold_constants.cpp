#include <algorithm>
#include <map>

#include "passes/lazy_constants.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace dmlx {
namespace {

// A node folds if no tensor around it is larger than kFreeBytes, or than kGrowth times the
// constants that it comes from. Anything else is computed at run time.
constexpr int64_t kFreeBytes = int64_t{16} << 20;
constexpr int64_t kGrowth = 8;
// Small results are computed at once, since later passes and backends read them repeatedly.
constexpr int64_t kEagerBytes = 4096;
// Loading recurses through the lazy constants in a recipe.
constexpr int kMaxLazyDepth = 4;

// Of the distinct constants that a node's operands show.
int64_t joined_bytes(const Graph& graph, const Node& node) {
  std::map<NodeId, int64_t> constants;
  for (const NodeId operand : node.operands) {
    const NodeId source = view_source(graph, operand);
    if (graph[source].op == Op::Constant) constants[source] = graph[source].bytes().fixed();
  }
  int64_t bytes = 0;
  for (const auto& entry : constants) bytes += entry.second;
  return bytes;
}

std::vector<bool> find_foldable(const Graph& graph) {
  std::vector<bool> foldable(graph.size());
  std::vector<int64_t> source_bytes(graph.size());  // of the largest constant behind a node
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const auto is_foldable = [&](NodeId operand) { return foldable[operand]; };
    if (node.op == Op::Input || !is_fixed(node) || !std::ranges::all_of(node.operands, is_foldable))
      continue;
    if (node.op == Op::Constant) source_bytes[id] = node.bytes().fixed();
    if (node.op == Op::Concat) source_bytes[id] = joined_bytes(graph, node);
    int64_t largest = node.bytes().fixed();
    for (const NodeId operand : node.operands) {
      source_bytes[id] = std::max(source_bytes[id], source_bytes[operand]);
      largest = std::max(largest, graph[operand].bytes().fixed());
    }
    foldable[id] = family(node.op) == Family::View ||
                   largest <= std::max(kFreeBytes, kGrowth * source_bytes[id]);
  }
  return foldable;
}

// A reshape of a transpose may, unless it only adds or drops axes of size 1.
bool may_copy(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (node.op != Op::Reshape) return false;
  const Node& x = graph[node.operands[0]];
  return x.op == Op::Transpose && !across_unit_axes(x.shape, x.shape, node.shape, 1) &&
         node.bytes() <= graph[view_source(graph, id)].bytes();
}

// The nodes whose values the run needs. Views that never copy stay views: they cost nothing, and
// folding a broadcast would multiply its size.
std::vector<bool> find_needed(const Graph& graph, const std::vector<bool>& foldable) {
  std::vector<bool> needed(graph.size());
  for (const NodeId id : graph.outputs()) needed[id] = true;
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    const bool free_view = foldable[id] && family(node.op) == Family::View && !may_copy(graph, id);
    if (foldable[id] && !(needed[id] && free_view)) continue;
    needed[id] = false;
    for (const NodeId operand : node.operands) needed[operand] = true;
  }
  return needed;
}

}  // namespace

Graph fold_constants(const Graph& graph, const Evaluator& evaluate) {
  const std::vector<bool> needed = find_needed(graph, find_foldable(graph));
  std::map<const Constant*, int> lazy_depths;
  return rewrite(graph, [&](const Rewrite& r) -> std::optional<NodeId> {
    const Node& node = r.node();
    if (!needed[r.id] || node.op == Op::Constant) return {};
    const Graph recipe = subgraph(r.target, {r.target.add_copy(graph, r.id, r.operands())});
    int depth = 1;
    for (NodeId id = 0; id < recipe.size(); ++id) {
      const auto lazy = lazy_depths.find(recipe[id].constant.get());
      if (lazy != lazy_depths.end()) depth = std::max(depth, lazy->second + 1);
    }
    const int64_t bytes = node.bytes().fixed();
    ConstantPtr constant;
    if (bytes <= kEagerBytes || depth > kMaxLazyDepth) {
      constant = Constant::adopt(evaluate(recipe), bytes);
    } else {
      constant = lazy_constant(recipe, evaluate);
      lazy_depths.emplace(constant.get(), depth);
    }
    return r.target.add_constant(std::move(constant), node.dtype, node.shape);
  });
}

}  // namespace dmlx
