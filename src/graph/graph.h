// A tensor graph as plain data. Every node has one result and comes after its operands.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/constant.h"
#include "graph/ops.h"

namespace dmlx {

using NodeId = int32_t;

inline constexpr NodeId kMaxNodes = 2'000'000;

struct Node {
  Op op;
  std::vector<NodeId> operands;
  Attributes attributes;
  DType dtype;
  Shape shape;
  ConstantPtr constant;  // Op::Constant only
  std::string label;     // the user's text: an input's name, or the source of the node

  int64_t bytes() const { return element_count(shape) * item_size(dtype); }
};

class Graph {
 public:
  NodeId add_input(std::string name, DType dtype, Shape shape);
  NodeId add_constant(ConstantPtr constant, DType dtype, Shape shape);
  // Checks the operands and works out the result's type and shape. Throws, naming the operator.
  NodeId add(Op op, std::vector<NodeId> operands, Attributes attributes = {});
  // Adds a node of another graph over operands of this one.
  NodeId add_like(const Node& node, std::vector<NodeId> operands);
  // The same, unchecked and cheaper, for operands with the types and shapes of the original's.
  NodeId add_copy(const Graph& source, NodeId id, std::vector<NodeId> operands);
  void add_output(NodeId id);
  // The label of the nodes added from now on.
  void set_label(std::string label) { label_ = std::move(label); }

  // Shorthands for `add`, which return `x` itself where they would change nothing.
  NodeId reshape(NodeId x, Shape shape);
  NodeId transpose(NodeId x, Axes axes);
  NodeId broadcast(NodeId x, Shape shape);  // adds leading axes as NumPy does
  NodeId cast(NodeId x, DType dtype);
  NodeId full(double value, DType dtype, Shape shape);

  // Adding a node keeps references to the others valid.
  const Node& operator[](NodeId id) const { return *nodes_[id]; }
  const Node& at(NodeId id) const;  // checked, for an id from outside the core
  NodeId size() const { return static_cast<NodeId>(nodes_.size()); }
  const std::vector<NodeId>& inputs() const { return inputs_; }
  const std::vector<NodeId>& outputs() const { return outputs_; }

 private:
  NodeId append(Node node);

  std::vector<std::shared_ptr<const Node>> nodes_;
  std::vector<NodeId> inputs_;
  std::vector<NodeId> outputs_;
  std::string label_;
};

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
// One line per node, stable enough to diff.
std::string to_text(const Graph& graph);

}  // namespace dmlx
