#include "operators/graph.h"

#include <algorithm>

namespace standin {

Graph::Graph(const DML_GRAPH_DESC& desc, const Operators& operators)
    : inputs(desc.InputCount), outputs(desc.OutputCount), values_(desc.InputCount) {
  require(!operators.empty() && !outputs.empty(), 29, "the graph has no node or no output");
  for (const auto& op : operators) {
    Node node{op, std::vector<std::optional<size_t>>(op->inputs.size()), values_.size(), {}};
    for (const Tensor& output : op->outputs) {
      values_.push_back({output.total_bytes, nodes_.size(), std::nullopt, {}});
    }
    nodes_.push_back(std::move(node));
  }
  connect_all<DML_INPUT_GRAPH_EDGE_DESC>(desc.InputEdges, desc.InputEdgeCount,
                                         DML_GRAPH_EDGE_TYPE_INPUT);
  connect_all<DML_INTERMEDIATE_GRAPH_EDGE_DESC>(desc.IntermediateEdges, desc.IntermediateEdgeCount,
                                                DML_GRAPH_EDGE_TYPE_INTERMEDIATE);
  connect_all<DML_OUTPUT_GRAPH_EDGE_DESC>(desc.OutputEdges, desc.OutputEdgeCount,
                                          DML_GRAPH_EDGE_TYPE_OUTPUT);
  check_complete();
  sort_nodes();
  plan_lifetimes();
}

template <class Edge>
void Graph::connect_all(const DML_GRAPH_EDGE_DESC* edges, UINT count, DML_GRAPH_EDGE_TYPE type) {
  for (UINT i = 0; i < count; ++i) {
    require(edges[i].Type == type && edges[i].Desc != nullptr, 25, "an edge is in the wrong list");
    connect(*static_cast<const Edge*>(edges[i].Desc));
  }
}

size_t Graph::produced(UINT node, UINT output) const {
  require(node < nodes_.size() && output < nodes_[node].op->outputs.size(), 28, "node ", node,
          " has no output ", output);
  return nodes_[node].first_output + output;
}

const Tensor& Graph::described(size_t value) const {
  const Node& node = nodes_[*values_[value].producer];
  return node.op->outputs[value - node.first_output];
}

const Tensor& Graph::consume(size_t value, UINT node, UINT input) {
  require(node < nodes_.size() && input < nodes_[node].inputs.size() &&
              nodes_[node].op->inputs[input].has_value(),
          28, "node ", node, " has no input ", input);
  Node& consumer = nodes_[node];
  const Tensor& tensor = *consumer.op->inputs[input];
  require(!consumer.inputs[input], 25, "input ", input, " of ", consumer.op->name,
          " has two edges");
  if (values_[value].bytes == 0) values_[value].bytes = tensor.total_bytes;
  require(tensor.total_bytes == values_[value].bytes, 26, consumer.op->name, " declares ",
          tensor.total_bytes, " bytes for a tensor of ", values_[value].bytes);
  consumer.inputs[input] = value;
  values_[value].consumers.push_back(node);
  return tensor;
}

void Graph::connect(const DML_INPUT_GRAPH_EDGE_DESC& edge) {
  require(edge.GraphInputIndex < inputs.size(), 30, "there is no input ", edge.GraphInputIndex);
  const Tensor& tensor = consume(edge.GraphInputIndex, edge.ToNodeIndex, edge.ToNodeInputIndex);
  Port& port = inputs[edge.GraphInputIndex];
  require(port.bytes == 0 || port.owned == tensor.owned, 33, "the consumers of input ",
          edge.GraphInputIndex, " disagree on OWNED_BY_DML");
  port = {tensor.total_bytes, std::max(port.alignment, tensor.alignment), tensor.owned};
}

void Graph::connect(const DML_INTERMEDIATE_GRAPH_EDGE_DESC& edge) {
  const size_t value = produced(edge.FromNodeIndex, edge.FromNodeOutputIndex);
  const Tensor& tensor = consume(value, edge.ToNodeIndex, edge.ToNodeInputIndex);
  const std::string& name = nodes_[edge.ToNodeIndex].op->name;
  require(!tensor.owned, 33, "an intermediate input of ", name, " is OWNED_BY_DML");
  require(tensor.spanned_bytes() <= described(value).spanned_bytes(), 27, name,
          " reads past the bytes that its producer wrote");
}

void Graph::connect(const DML_OUTPUT_GRAPH_EDGE_DESC& edge) {
  const size_t value = produced(edge.FromNodeIndex, edge.FromNodeOutputIndex);
  require(edge.GraphOutputIndex < outputs.size(), 25, "there is no output ", edge.GraphOutputIndex);
  Port& port = outputs[edge.GraphOutputIndex];
  require(port.bytes == 0, 31, "output ", edge.GraphOutputIndex, " has two edges");
  require(!values_[value].graph_output, 31, "one node output feeds two graph outputs");
  values_[value].graph_output = edge.GraphOutputIndex;
  port = {values_[value].bytes, std::max(port.alignment, described(value).alignment), false};
}

void Graph::check_complete() const {
  for (const Port& port : outputs) require(port.bytes > 0, 25, "a graph output has no edge");
  for (const Node& node : nodes_) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      require(node.inputs[i] || !node.op->inputs[i], 25, "input ", i, " of ", node.op->name,
              " has no edge");
    }
    for (size_t i = 0; i < node.op->outputs.size(); ++i) {
      const Value& value = values_[node.first_output + i];
      require(value.graph_output || !value.consumers.empty(), 25, "output ", i, " of ",
              node.op->name, " has no edge");
    }
  }
}

void Graph::sort_nodes() {
  std::vector<size_t> waiting(nodes_.size());
  for (size_t value = inputs.size(); value < values_.size(); ++value) {
    for (size_t consumer : values_[value].consumers) ++waiting[consumer];
  }
  std::vector<size_t> ready;
  for (size_t node = nodes_.size(); node-- > 0;) {
    if (waiting[node] == 0) ready.push_back(node);
  }
  while (!ready.empty()) {
    const Node& node = nodes_[order_.emplace_back(ready.back())];
    ready.pop_back();
    for (size_t i = 0; i < node.op->outputs.size(); ++i) {
      for (size_t consumer : values_[node.first_output + i].consumers) {
        if (--waiting[consumer] == 0) ready.push_back(consumer);
      }
    }
  }
  require(order_.size() == nodes_.size(), 25, "the graph has a cycle");
}

void Graph::plan_lifetimes() {
  std::vector<size_t> reads(values_.size());
  uint64_t live = 0;
  for (size_t index : order_) {
    Node& node = nodes_[index];
    for (size_t i = 0; i < node.op->outputs.size(); ++i) {
      const Value& value = values_[node.first_output + i];
      if (!value.graph_output) live += value.bytes;
    }
    peak_intermediate_bytes = std::max(peak_intermediate_bytes, live);
    for (const auto& input : node.inputs) {
      if (!input || !values_[*input].producer || values_[*input].graph_output) continue;
      if (++reads[*input] < values_[*input].consumers.size()) continue;
      node.last_uses.push_back(*input);
      live -= values_[*input].bytes;
    }
  }
}

void Graph::run(const std::vector<std::byte*>& input_data,
                const std::vector<std::byte*>& output_data) const {
  std::vector<std::byte*> data = input_data;
  data.resize(values_.size());
  std::vector<std::vector<std::byte>> storage(values_.size());
  for (size_t index : order_) {
    const Node& node = nodes_[index];
    Views in;
    Views out;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      in.push_back(node.inputs[i] ? View(*node.op->inputs[i], data[*node.inputs[i]]) : View());
    }
    for (size_t i = 0; i < node.op->outputs.size(); ++i) {
      const size_t id = node.first_output + i;
      const Value& value = values_[id];
      if (!value.graph_output) storage[id].resize(value.bytes);
      data[id] = value.graph_output ? output_data[*value.graph_output] : storage[id].data();
      poison(data[id], value.bytes);  // stays in the padding (rule 23)
      out.emplace_back(node.op->outputs[i], data[id]);
    }
    node.op->kernel(in, out);
    for (size_t id : node.last_uses) storage[id] = std::vector<std::byte>();
  }
}

}  // namespace standin
