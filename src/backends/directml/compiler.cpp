#include "backends/directml/compiler.h"

#include <algorithm>
#include <deque>
#include <unordered_map>

namespace dmlx::directml {
namespace {

// Owns all that the tensor descriptions of one operator point at.
class TensorTable {
 public:
  TensorTable(const Network& network, const Operator& op, const std::set<SourceId>& owned) {
    descriptions_.reserve(op.inputs.size() + op.outputs.size());  // they must not move
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      const std::optional<Value>& input = op.inputs[i];
      if (!input) continue;
      const DML_TENSOR_DESC* description = add(network, *input, owned.contains(input->source));
      if (i < tensors_.in.size()) tensors_.in[i] = description;
    }
    for (size_t i = 0; i < op.outputs.size(); ++i) {
      tensors_.out[i] = add(network, op.outputs[i], false);
    }
  }

  const Tensors& tensors() const { return tensors_; }

 private:
  struct Entry {
    std::vector<UINT> sizes;
    std::vector<UINT> strides;
    DML_BUFFER_TENSOR_DESC buffer;
  };

  const DML_TENSOR_DESC* add(const Network& network, const Value& x, bool owned) {
    Entry& entry = entries_.emplace_back();
    entry.sizes = x.shape.empty() ? std::vector<UINT>{1} : to_uints(x.shape);  // rule 16
    entry.strides = to_uints(x.strides);
    entry.buffer = {x.has_nibbles ? nibble_type(x.dtype) : storage_type(x.dtype),
                    owned ? DML_TENSOR_FLAG_OWNED_BY_DML : DML_TENSOR_FLAG_NONE,
                    static_cast<UINT>(entry.sizes.size()),
                    entry.sizes.data(),
                    is_packed(x.shape, x.strides) ? nullptr : entry.strides.data(),
                    static_cast<UINT64>(network.source(x.source).bytes),
                    /*GuaranteedBaseOffsetAlignment=*/0};
    descriptions_.push_back({DML_TENSOR_TYPE_BUFFER, &entry.buffer});
    return &descriptions_.back();
  }

  std::deque<Entry> entries_;
  std::vector<DML_TENSOR_DESC> descriptions_;
  Tensors tensors_;
};

Ref<IDMLOperator> create_operator(Context& context, const Operator& op, Tensors tensors,
                                  const Node& node) {
  std::optional<Description> activation_fields;
  DML_OPERATOR_DESC activation = {};
  if (op.activation) {
    activation = {op.activation->type,
                  activation_fields.emplace(op.activation->describe({})).data()};
    tensors.activation = &activation;
  }
  const Description fields = op.operation.describe(tensors);
  const DML_OPERATOR_DESC description = {op.operation.type, fields.data()};
  return context.create<IDMLOperator>(
      text("IDMLDevice::CreateOperator of {} for {}", op.operation.name, describe(node)),
      [&](REFIID id, void** out) {
        return context.directml()->CreateOperator(&description, id, out);
      });
}

// Edges of one kind, each behind the tagged pointer that DML_GRAPH_DESC lists.
template <class Edge, DML_GRAPH_EDGE_TYPE kType>
class EdgeList {
 public:
  void add(const Edge& edge) { tagged_.push_back({kType, &edges_.emplace_back(edge)}); }
  UINT count() const { return static_cast<UINT>(tagged_.size()); }
  const DML_GRAPH_EDGE_DESC* data() const { return tagged_.data(); }

 private:
  std::deque<Edge> edges_;
  std::vector<DML_GRAPH_EDGE_DESC> tagged_;
};

class GraphDescription {
 public:
  explicit GraphDescription(const Subgraph& subgraph) : subgraph_(subgraph) {
    for (UINT i = 0; i < subgraph.inputs.size(); ++i) input_index_[subgraph.inputs[i]] = i;
  }

  void add(const Operator& op, Ref<IDMLOperator> created) {
    const auto node = static_cast<UINT>(nodes_.size());
    for (UINT slot = 0; slot < op.inputs.size(); ++slot) {
      const std::optional<Value>& input = op.inputs[slot];
      if (!input) continue;
      if (const auto from = results_.find(input->source); from != results_.end()) {
        intermediates_.add({from->second.node, from->second.slot, node, slot, nullptr});
      } else {
        inputs_.add({input_index_.at(input->source), node, slot, nullptr});
      }
    }
    for (UINT slot = 0; slot < op.outputs.size(); ++slot)
      results_[op.outputs[slot].source] = {node, slot};
    operator_nodes_.push_back({created.get(), op.operation.name});
    nodes_.push_back({DML_GRAPH_NODE_TYPE_OPERATOR, &operator_nodes_.back()});
    operators_.push_back(std::move(created));
  }

  DML_GRAPH_DESC finish() {
    for (const SourceId source : subgraph_.outputs) {
      const Port from = results_.at(source);
      outputs_.add({from.node, from.slot, outputs_.count(), nullptr});
    }
    return {static_cast<UINT>(subgraph_.inputs.size()),
            outputs_.count(),
            static_cast<UINT>(nodes_.size()),
            nodes_.data(),
            inputs_.count(),
            inputs_.data(),
            outputs_.count(),
            outputs_.data(),
            intermediates_.count(),
            intermediates_.data()};
  }

 private:
  struct Port {
    UINT node;
    UINT slot;
  };

  const Subgraph& subgraph_;
  std::unordered_map<SourceId, UINT> input_index_;
  std::unordered_map<SourceId, Port> results_;
  std::vector<Ref<IDMLOperator>> operators_;
  std::deque<DML_OPERATOR_GRAPH_NODE_DESC> operator_nodes_;
  std::vector<DML_GRAPH_NODE_DESC> nodes_;
  EdgeList<DML_INPUT_GRAPH_EDGE_DESC, DML_GRAPH_EDGE_TYPE_INPUT> inputs_;
  EdgeList<DML_OUTPUT_GRAPH_EDGE_DESC, DML_GRAPH_EDGE_TYPE_OUTPUT> outputs_;
  EdgeList<DML_INTERMEDIATE_GRAPH_EDGE_DESC, DML_GRAPH_EDGE_TYPE_INTERMEDIATE> intermediates_;
};

bool computes_in_float32(const Operator& op) {
  const auto is_wide = [](const std::optional<Value>& x) {
    return x && x->dtype == DType::Float32;
  };
  return op.operation.type != DML_OPERATOR_CAST &&
         (std::ranges::any_of(op.inputs, is_wide) || std::ranges::any_of(op.outputs, is_wide));
}

}  // namespace

Subgraph::Subgraph(const Network& network, size_t first, size_t past_last)
    : begin(first), end(past_last) {
  std::set<SourceId> known;
  for (size_t i = begin; i < end; ++i) {
    const Operator& op = network.operators()[i];
    for (const std::optional<Value>& input : op.inputs) {
      if (input && known.insert(input->source).second) inputs.push_back(input->source);
    }
    for (const Value& output : op.outputs) {
      known.insert(output.source);
      if (network.is_output(output.source) ||
          network.last_reader(output.source).value_or(end) >= end) {
        outputs.push_back(output.source);
      }
    }
  }
}

Ref<IDMLCompiledOperator> compile_subgraph(Context& context, const Graph& graph,
                                           const Network& network, const Subgraph& subgraph,
                                           const std::set<SourceId>& owned,
                                           DML_EXECUTION_FLAGS flags) {
  const auto node_of = [&](size_t i) -> const Node& {
    return graph[network.operators()[i].nodes[0]];
  };
  const auto lock = context.lock();
  GraphDescription builder(subgraph);
  bool allows_halves = network.allows_rough_halves();
  for (size_t i = subgraph.begin; i < subgraph.end; ++i) {
    const Operator& op = network.operators()[i];
    allows_halves = allows_halves && !computes_in_float32(op);  // rule 104
    builder.add(
        op, create_operator(context, op, TensorTable(network, op, owned).tensors(), node_of(i)));
  }
  if (allows_halves) flags |= DML_EXECUTION_FLAG_ALLOW_HALF_PRECISION_COMPUTATION;
  const DML_GRAPH_DESC description = builder.finish();
  return context.create<IDMLCompiledOperator>(
      text("IDMLDevice1::CompileGraph from {} to {}", describe(node_of(subgraph.begin)),
           describe(node_of(subgraph.end - 1))),
      [&](REFIID id, void** out) {
        return context.directml()->CompileGraph(&description, flags, id, out);
      });
}

}  // namespace dmlx::directml
