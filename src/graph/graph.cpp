#include "graph/graph.h"

#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "graph/infer.h"

namespace dmlx {
namespace {

// Attributes in the forms that Fingerprint::with takes.
std::span<const int64_t> hashable(const Shape& values) { return values; }
Fingerprint hashable(const Sizes& sizes) {
  Fingerprint result{sizes.size()};
  for (const Size& size : sizes) {
    result = size.is_fixed() ? result.with(size.constant()) : result.with(size.fingerprint());
  }
  return result;
}
int64_t hashable(std::integral auto value) { return value; }
int64_t hashable(double value) { return std::bit_cast<int64_t>(value); }
template <class Enum>
int64_t hashable(std::optional<Enum> value) {
  return value ? static_cast<int64_t>(*value) : -1;
}

}  // namespace

NodeId Graph::append(Node node) { return append(std::make_shared<const Node>(std::move(node))); }

NodeId Graph::append(std::shared_ptr<const Node> node) {
  require(size() < kMaxNodes, ErrorKind::Unsupported, "the graph is past the limit of {} nodes",
          kMaxNodes);
  if (node->op == Op::Input) inputs_.push_back(size());
  for (const Size& name : node->attributes.defines)
    definers_.emplace(name.symbol().value(), size());
  const bool is_view = family(node->op) == Family::View;
  view_sources_.push_back(is_view ? view_sources_[node->operands[0]] : size());
  nodes_.push_back(std::move(node));
  return size() - 1;
}

NodeId Graph::add_input(std::string name, DType dtype, Sizes shape) {
  check_sizes(shape, dtype);
  return append({Op::Input, {}, {}, dtype, std::move(shape), nullptr, std::move(name)});
}

NodeId Graph::add_constant(ConstantPtr constant, DType dtype, Sizes shape) {
  check_sizes(shape, dtype);
  require(constant->size() == element_count(shape) * item_size(dtype), ErrorKind::Shape,
          "constant: {} bytes do not make a {} tensor of shape {}", constant->size(), dtype, shape);
  return append({Op::Constant, {}, {}, dtype, std::move(shape), std::move(constant), label_});
}

NodeId Graph::add(Op op, std::vector<NodeId> operands, Attributes attributes, Bodies bodies) {
  Node node{op,     std::move(operands), std::move(attributes), {}, {}, nullptr,
            label_, std::move(bodies)};
  infer_result(*this, node);
  return append(std::move(node));
}

NodeId Graph::add_like(const Node& node, std::vector<NodeId> operands) {
  Node copy = node;
  copy.operands = std::move(operands);
  if (!copy.operands.empty()) infer_result(*this, copy);
  return append(std::move(copy));
}

NodeId Graph::add_copy(const Graph& source, NodeId id, std::vector<NodeId> operands) {
  if (source[id].operands == operands) return append(source.nodes_[id]);
  Node copy = source[id];
  copy.operands = std::move(operands);
  return append(std::move(copy));
}

void Graph::add_output(NodeId id) { outputs_.push_back(id); }

const Node& Graph::at(NodeId id) const {
  require(id >= 0 && id < size(), ErrorKind::Value, "the graph has no node {}", id);
  return (*this)[id];
}

NodeId Graph::reshape(NodeId x, Sizes shape) {
  return (*this)[x].shape == shape ? x : add(Op::Reshape, {x}, {.shape = std::move(shape)});
}

NodeId Graph::transpose(NodeId x, Axes axes) {
  return axes == all_axes(axes.size()) ? x : add(Op::Transpose, {x}, {.axes = std::move(axes)});
}

NodeId Graph::broadcast(NodeId x, Sizes shape) {
  Sizes padded = (*this)[x].shape;
  if (padded.size() < shape.size()) padded.insert(padded.begin(), shape.size() - padded.size(), 1);
  x = reshape(x, padded);
  return padded == shape ? x : add(Op::Broadcast, {x}, {.shape = std::move(shape)});
}

NodeId Graph::cast(NodeId x, DType dtype) {
  return (*this)[x].dtype == dtype ? x : add(Op::Cast, {x}, {.dtype = dtype});
}

NodeId Graph::full(double value, DType dtype, Sizes shape) {
  const NodeId one = add_constant(Constant::scalar(value, dtype), dtype, Sizes(shape.size(), 1));
  return broadcast(one, std::move(shape));
}

bool is_fixed(const Node& node) {
  bool result = is_fixed(node.shape);
  for_each_size(node.attributes, [&](const Size& size) { result = result && size.is_fixed(); });
  return result;
}

std::vector<Symbol> symbols_of(const Graph& graph) {
  std::set<Symbol> symbols;
  const auto include = [&](const Size& size) {
    symbols.insert(size.symbols().begin(), size.symbols().end());
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    std::ranges::for_each(graph[id].shape, include);
    for_each_size(graph[id].attributes, include);
  }
  return {symbols.begin(), symbols.end()};
}

Graph subgraph(const Graph& graph, const std::vector<NodeId>& outputs) {
  std::map<NodeId, NodeId> renamed;
  for (std::vector<NodeId> pending = outputs; !pending.empty();) {
    const NodeId id = pending.back();
    pending.pop_back();
    if (!renamed.emplace(id, 0).second) continue;
    for_each_dependency(graph, id, [&](NodeId earlier) { pending.push_back(earlier); });
  }
  Graph result;
  for (auto& [id, new_id] : renamed) {
    std::vector<NodeId> operands = graph[id].operands;
    for (NodeId& operand : operands) operand = renamed[operand];
    new_id = result.add_copy(graph, id, std::move(operands));
  }
  for (const NodeId id : outputs) result.add_output(renamed[id]);
  return result;
}

std::vector<bool> find_constant_nodes(const Graph& graph) {
  std::vector<bool> constant(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    constant[id] = graph[id].op != Op::Input && graph[id].op != Op::Parameter &&
                   family(graph[id].op) != Family::Host &&
                   std::ranges::all_of(graph[id].operands, [&](NodeId x) { return constant[x]; });
  }
  return constant;
}

std::vector<int32_t> count_uses(const Graph& graph) {
  std::vector<int32_t> uses(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId operand : graph[id].operands) ++uses[operand];
  }
  for (const NodeId id : graph.outputs()) ++uses[id];
  return uses;
}

NodeId view_source(const Graph& graph, NodeId id) { return graph.view_sources_[id]; }

const Node* scalar_source(const Graph& graph, NodeId id) {
  const Node& source = graph[view_source(graph, id)];
  return source.op == Op::Constant && element_count(source.shape) == 1 ? &source : nullptr;
}

std::optional<double> uniform_value(const Graph& graph, NodeId id) {
  const Node* source = scalar_source(graph, id);
  if (source == nullptr) return std::nullopt;
  return read_element(source->constant->load().get(), source->dtype);
}

std::optional<size_t> in_place_input(const Graph& graph, size_t output) {
  const Node& node = graph[graph.outputs()[output]];
  if (node.op != Op::Scatter) return std::nullopt;
  const auto input = std::ranges::find(graph.inputs(), node.operands[0]);
  if (input == graph.inputs().end() || count_uses(graph)[*input] != 1) return std::nullopt;
  return input - graph.inputs().begin();
}

Fingerprint operation_fingerprint(const Node& node) {
  Fingerprint result = Fingerprint{}
                           .with(static_cast<int64_t>(node.op))
                           .with(static_cast<int64_t>(node.dtype))
                           .with(hashable(node.shape));
  if (node.op == Op::Constant) return result.with(node.constant->fingerprint());
  if (family(node.op) == Family::Elementwise) return result;
  for_each_attribute([&](std::string_view /*name*/, auto field) {
    result = result.with(hashable(node.attributes.*field));
  });
  return result;
}

}  // namespace dmlx
