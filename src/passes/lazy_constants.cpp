#include "passes/lazy_constants.h"

#include <algorithm>

#include "graph/streamed_constants.h"

namespace dmlx {
namespace {

constexpr int kDeepestStream = 6;  // reading recurses

Fingerprint recipe_fingerprint(const Graph& recipe) {
  std::vector<Fingerprint> values(recipe.size());
  for (NodeId id = 0; id < recipe.size(); ++id) {
    values[id] = operation_fingerprint(recipe[id]);
    for (const NodeId operand : recipe[id].operands) values[id] = values[id].with(values[operand]);
  }
  return values.back();
}

struct Fields {
  NodeId bytes;
  int bits;
};

// (bytes[..., None] << [8 - bits, 8 - 2 bits, ... 0]) >> (8 - bits)
std::optional<Fields> as_fields(const Graph& graph, const Node& node) {
  if (node.op != Op::ShiftRight || item_size(node.dtype) != 1 || node.shape.empty()) return {};
  const Node& raised = graph[node.operands[0]];
  const int64_t count = node.shape.back().fixed();
  if (raised.op != Op::ShiftLeft || (count != 2 && count != 4)) return {};
  const int bits = static_cast<int>(8 / count);
  const Node& bytes = graph[raised.operands[0]];
  NodeId shifts = raised.operands[1];
  if (graph[shifts].op == Op::Broadcast) shifts = graph[shifts].operands[0];
  if (graph[shifts].shape.back() != count) return {};
  while (graph[shifts].op == Op::Reshape) shifts = graph[shifts].operands[0];
  Sizes column = node.shape;
  column.back() = 1;
  if (uniform_value(graph, node.operands[1]) != 8 - bits || bytes.op != Op::Broadcast ||
      graph[bytes.operands[0]].shape != column || graph[shifts].op != Op::Constant ||
      graph[shifts].bytes() != count) {
    return {};
  }
  const ConstBytes counts = graph[shifts].constant->load();
  for (int i = 0; i < count; ++i) {
    if (static_cast<int>(counts.get()[i]) != 8 - bits * (i + 1)) return {};
  }
  return Fields{bytes.operands[0], bits};
}

ConstantPtr cast(ConstantPtr source, DType from, DType to, const Evaluator& evaluate) {
  return converted(std::move(source), from, to, [=](ConstantPtr part, std::byte* result) {
    Graph graph;
    const int64_t count = part->size() / item_size(from);
    graph.add_output(graph.cast(graph.add_constant(std::move(part), from, {count}), to));
    std::copy_n(evaluate(graph).get(), count * item_size(to), result);
  });
}

// NOLINTNEXTLINE(misc-no-recursion): no deeper than kDeepestStream
ConstantPtr streamed(const Graph& graph, NodeId id, const Evaluator& evaluate, int depth) {
  while (graph[id].op == Op::Reshape) id = graph[id].operands[0];
  const Node& node = graph[id];
  if (node.op == Op::Constant) return node.constant;
  if (depth == kDeepestStream || node.bytes() == 0) return nullptr;
  const std::optional<Fields> fields = as_fields(graph, node);
  if (!fields && node.op != Op::Concat && node.op != Op::Cast &&
      (node.op != Op::Bitcast || node.dtype == DType::Bool)) {
    return nullptr;
  }
  std::vector<ConstantPtr> parts;
  for (const NodeId operand : fields ? std::vector{fields->bytes} : node.operands) {
    parts.push_back(streamed(graph, operand, evaluate, depth + 1));
    if (!parts.back()) return nullptr;
  }
  if (fields) return unpacked(parts[0], fields->bits, node.dtype == DType::Int8);
  const DType from = graph[node.operands[0]].dtype;
  if (node.op == Op::Cast) return cast(parts[0], from, node.dtype, evaluate);
  if (from == DType::Bool) return nullptr;  // whose bytes the engine would make 0 or 1
  if (node.op == Op::Bitcast) return parts[0];
  const Sizes outer(node.shape.begin(), node.shape.begin() + node.attributes.axes[0]);
  return joined(std::move(parts), element_count(outer).fixed());
}

}  // namespace

ConstantPtr lazy_constant(const Graph& recipe, const Evaluator& evaluate) {
  const NodeId id = recipe.outputs()[0];
  if (ConstantPtr constant = streamed(recipe, id, evaluate, 0)) return constant;
  return std::make_shared<Constant>(recipe[id].bytes().fixed(), recipe_fingerprint(recipe),
                                    [recipe, evaluate] { return evaluate(recipe); });
}

}  // namespace dmlx
