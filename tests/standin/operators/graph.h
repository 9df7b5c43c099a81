// A checked operator graph, run node by node.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "operators/operator.h"

namespace standin {

class Graph {
 public:
  // What a binding for one of the graph's inputs or outputs must provide.
  struct Port {
    uint64_t bytes = 0;  // 0 for an input without an edge
    uint64_t alignment = DML_MINIMUM_BUFFER_TENSOR_ALIGNMENT;
    bool owned = false;
  };
  using Operators = std::vector<std::shared_ptr<const Operator>>;

  // `operators` are those of the description's nodes.
  Graph(const DML_GRAPH_DESC& desc, const Operators& operators);

  void run(const std::vector<std::byte*>& input_data,
           const std::vector<std::byte*>& output_data) const;
  size_t node_count() const { return nodes_.size(); }

  std::vector<Port> inputs;
  std::vector<Port> outputs;
  uint64_t peak_intermediate_bytes = 0;

 private:
  // A graph input, or a node's output. The graph's inputs come first.
  struct Value {
    uint64_t bytes = 0;
    std::optional<size_t> producer;
    std::optional<size_t> graph_output;
    std::vector<size_t> consumers;
  };
  struct Node {
    std::shared_ptr<const Operator> op;
    std::vector<std::optional<size_t>> inputs;  // values
    size_t first_output;
    std::vector<size_t> last_uses;  // the intermediate values that no later node reads
  };

  size_t produced(UINT node, UINT output) const;
  const Tensor& described(size_t value) const;
  const Tensor& consume(size_t value, UINT node, UINT input);
  void connect(const DML_INPUT_GRAPH_EDGE_DESC& edge);
  void connect(const DML_INTERMEDIATE_GRAPH_EDGE_DESC& edge);
  void connect(const DML_OUTPUT_GRAPH_EDGE_DESC& edge);
  template <class Edge>
  void connect_all(const DML_GRAPH_EDGE_DESC* edges, UINT count, DML_GRAPH_EDGE_TYPE type);
  void check_complete() const;
  void sort_nodes();
  void plan_lifetimes();

  std::vector<Node> nodes_;
  std::vector<Value> values_;
  std::vector<size_t> order_;
};

}  // namespace standin
