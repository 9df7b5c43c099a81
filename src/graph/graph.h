// A tensor graph as plain data. Every node has one result and comes after its operands.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graph/constant.h"
#include "graph/ops.h"

namespace dmlx {

using NodeId = int32_t;

inline constexpr NodeId kMaxNodes = 2'000'000;

class Graph;
using Bodies = std::vector<std::shared_ptr<const Graph>>;

struct Node {
  Op op;
  std::vector<NodeId> operands;
  Attributes attributes;
  DType dtype;
  Sizes shape;
  ConstantPtr constant;  // Op::Constant only
  std::string label;     // the user's text: an input's name, or the source of the node
  Bodies bodies = {};    // If and Loop

  Size bytes() const { return element_count(shape) * item_size(dtype); }
};

// What must hold of a call's sizes, besides what the nodes themselves need.
struct Check {
  Condition condition;
  std::string subject;
  // If a guard fails, the front end builds another graph. Any other check is the caller's error.
  bool is_guard;
};

class Graph {
 public:
  NodeId add_input(std::string name, DType dtype, Sizes shape);
  NodeId add_constant(ConstantPtr constant, DType dtype, Sizes shape);
  // Checks the operands and works out the result's type and shape. Throws, naming the operator.
  NodeId add(Op op, std::vector<NodeId> operands, Attributes attributes = {}, Bodies bodies = {});
  // Adds a node of another graph over operands of this one.
  NodeId add_like(const Node& node, std::vector<NodeId> operands);
  // The same, unchecked and cheaper, for operands with the types and shapes of the original's.
  NodeId add_copy(const Graph& source, NodeId id, std::vector<NodeId> operands);
  void add_output(NodeId id);
  std::vector<Check>& checks() { return checks_; }
  const std::vector<Check>& checks() const { return checks_; }
  // The label of the nodes added from now on.
  void set_label(std::string label) { label_ = std::move(label); }

  // Shorthands for `add`, which return `x` itself where they would change nothing.
  NodeId reshape(NodeId x, Sizes shape);
  NodeId transpose(NodeId x, Axes axes);
  NodeId broadcast(NodeId x, Sizes shape);  // adds leading axes as NumPy does
  NodeId cast(NodeId x, DType dtype);
  NodeId full(double value, DType dtype, Sizes shape);

  // Adding a node keeps references to the others valid.
  const Node& operator[](NodeId id) const { return *nodes_[id]; }
  const Node& at(NodeId id) const;  // checked, for an id from outside the core
  NodeId size() const { return static_cast<NodeId>(nodes_.size()); }
  const std::vector<NodeId>& inputs() const { return inputs_; }
  const std::vector<NodeId>& outputs() const { return outputs_; }
  // The node whose run gives each named size its value. Those of the inputs' axes have none.
  const std::map<Symbol, NodeId>& definers() const { return definers_; }

 private:
  friend NodeId view_source(const Graph& graph, NodeId id);

  NodeId append(Node node);
  NodeId append(std::shared_ptr<const Node> node);

  std::vector<std::shared_ptr<const Node>> nodes_;
  std::vector<NodeId> view_sources_;  // kept, since a chain of views may be long
  std::vector<NodeId> inputs_;
  std::vector<NodeId> outputs_;
  std::vector<Check> checks_;
  std::map<Symbol, NodeId> definers_;
  std::string label_;
};

// Calls `visit` with the nodes that define the names in a size.
template <class Visit>
void for_each_definer(const Graph& graph, const Size& size, const Visit& visit) {
  for (const Symbol symbol : size.symbols()) {
    const auto definer = graph.definers().find(symbol);
    if (definer != graph.definers().end()) visit(definer->second);
  }
}

// Calls `visit` with the nodes that must run before this one: its operands, and those definers.
template <class Visit>
void for_each_dependency(const Graph& graph, NodeId id, const Visit& visit) {
  for (const NodeId operand : graph[id].operands) visit(operand);
  if (graph.definers().empty()) return;
  for_each_size(graph[id].attributes, [&](const Size& size) {
    for_each_definer(graph, size, [&](NodeId definer) {
      if (definer != id) visit(definer);
    });
  });
}

// Whether no size in the node's shape or attributes varies.
bool is_fixed(const Node& node);
// The named sizes that the nodes use, ascending.
std::vector<Symbol> symbols_of(const Graph& graph);

// The nodes that `outputs` need, as a graph with those outputs. It has only the inputs they need.
Graph subgraph(const Graph& graph, const std::vector<NodeId>& outputs);
// For each node, whether no input affects it.
std::vector<bool> find_constant_nodes(const Graph& graph);
// For each node, the operand slots and graph outputs that refer to it.
std::vector<int32_t> count_uses(const Graph& graph);
// The node that `id` shows, through any number of views.
NodeId view_source(const Graph& graph, NodeId id);
// The single-element constant that `id` shows through any number of views, and its value.
const Node* scalar_source(const Graph& graph, NodeId id);
std::optional<double> uniform_value(const Graph& graph, NodeId id);
// The position of the input whose Tensor may also be bound to the output at position `output`:
// that of a Scatter's first operand, if it is an input that nothing else reads.
std::optional<size_t> in_place_input(const Graph& graph, size_t output);

// Identifies an operator and its attributes, whatever its operands and label.
Fingerprint operation_fingerprint(const Node& node);
// For messages: `conv2d float32(1, 64, 56, 56) [label]`.
std::string describe(const Node& node);
std::string indented(std::string_view lines);
// One line per node, stable enough to diff.
std::string to_text(const Graph& graph);

}  // namespace dmlx
