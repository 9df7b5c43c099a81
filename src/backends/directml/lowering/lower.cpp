#include "backends/directml/lowering/lower.h"

#include "backends/directml/lowering/operators.h"
#include "base/interrupt.h"

namespace dmlx::directml {
namespace {

// Bytes from outside may hold any value for true, and the formulas count on 1.
Value as_type(const Value& x, DType dtype) {
  return dtype == DType::Bool ? convert(as_unsigned(x), dtype) : reinterpret(x, dtype);
}

bool is_activated_type(DType dtype) { return dtype == DType::Float16 || dtype == DType::Float32; }

class NodeLowering {
 public:
  // `unshared[i]` says that nothing else reads operand i, which allows fusing into its producer.
  NodeLowering(const Graph& graph, NodeId id, std::vector<Value> operands,
               std::vector<bool> unshared)
      : graph_(graph),
        node_(graph[id]),
        operands_(std::move(operands)),
        unshared_(std::move(unshared)) {}

  Value result() const {
    if (family(node_.op) == Family::Elementwise) return pointwise();
    const Value& x = operands_[0];
    const FixedAttributes attributes = fixed(node_.attributes);
    const Shape shape = fixed(node_.shape);
    switch (node_.op) {
      case Op::Reshape:
        return reshape(x, shape);
      case Op::Transpose:
        return transpose(x, attributes.axes);
      case Op::Broadcast:
        return broadcast(x, shape);
      case Op::Slice:
        return slice(x, attributes.starts, attributes.steps, shape);
      case Op::Concat:
        return concat(operands_, axis());
      case Op::Pad:
        return pad(x, operands_[1], attributes.pad_before, attributes.pad_after);
      case Op::Gather:
        return gather(x, operands_[1], axis());
      case Op::Scatter:
        return scatter(x, operands_[1], operands_[2], axis(), attributes.combine);
      case Op::ArgMin:
      case Op::ArgMax:
        return arg_reduce(node_.op, x, axis());
      case Op::CumSum:
      case Op::CumProd:
        return scan(node_.op, x, axis());
      case Op::ArgSort:
        return convert(arg_sort(x, axis(), attributes.descending), DType::Int64);
      case Op::Softmax:
        return softmax(x, axis());
      case Op::LayerNorm:
        return layer_norm(x, attributes.epsilon);
      case Op::MatMul:
        return matmul(x, operands_[1]);
      case Op::QuantizedMatMul:
        return quantized_matmul(operands_, attributes.window[0]);
      case Op::IntegerMatMul:
        return integer_matmul(operands_, shape);
      case Op::IntegerConv2d:
        return convolve_integers(operands_, attributes, shape);
      case Op::Conv2d:
        return convolve(x, operands_[1], attributes, shape);
      case Op::MaxPool2d:
      case Op::AveragePool2d:
        return pool(node_.op, x, attributes, shape);
      default:
        if (family(node_.op) == Family::Reduction) return reduce(node_.op, x, attributes.axes);
        fail(ErrorKind::Unsupported, "it has no {} operator", node_.op);
    }
  }

 private:
  int64_t axis() const { return node_.attributes.axes[0]; }

  Value pointwise() const {
    if (node_.op == Op::Cast) return convert(operands_[0], node_.dtype);
    if (node_.op == Op::Bitcast) return as_type(operands_[0], node_.dtype);
    if (const auto function = activation(node_.op); function && is_activated_type(node_.dtype)) {
      return activate(*function, 0);
    }
    if (operands_.size() == 2) {
      if (auto result = shortcut(0, 1)) return *result;
      if (auto result = node_.op != Op::Power ? shortcut(1, 0) : std::nullopt) return *result;
    }
    return elementwise(node_.op, operands_);
  }

  // A cheaper form of a binary operator, for what is known of its operands.
  std::optional<Value> shortcut(size_t slot, size_t other) const {
    if (node_.op == Op::Add) {
      return unshared_[slot] ? fuse_addend(operands_[slot], operands_[other]) : std::nullopt;
    }
    if (node_.op != Op::Maximum && node_.op != Op::Minimum && node_.op != Op::Power) return {};
    const std::optional<double> constant = uniform_value(graph_, node_.operands[other]);
    if (!constant) return std::nullopt;
    if (node_.op == Op::Maximum && *constant == 0 && is_activated_type(node_.dtype)) {
      return activate(relu(), slot);
    }
    return with_constant(node_.op, operands_[slot], *constant);
  }

  Value activate(const Operation& function, size_t slot) const {
    const auto fused = unshared_[slot] ? fuse_activation(operands_[slot], function) : std::nullopt;
    return fused ? *fused : map(function, {operands_[slot]});
  }

  const Graph& graph_;
  const Node& node_;
  std::vector<Value> operands_;
  std::vector<bool> unshared_;
};

Value lower_source(const Node& node, size_t position, Network& network) {
  const Value x = node.op == Op::Input
                      ? network.input(position, node.dtype, fixed(node.shape))
                      : network.weight(node.constant, node.dtype, fixed(node.shape));
  return node.bytes() > 0 ? as_type(x, node.dtype) : x;  // nothing reads an empty one
}

// Each output is the packed result of an operator of its own (rules 29 and 31).
SourceId output_source(const Value& x) {
  const bool ready = x.network->producer(x) != nullptr && !x.network->is_output(x.source);
  return ready ? x.source : copy(x).source;
}

std::string refusal(const Error& error, const Capabilities& capabilities) {
  return text("at DirectML feature level {}, {}", level_name(capabilities.level), error.what());
}

class GraphLowering {
 public:
  GraphLowering(const Graph& graph, Network& network)
      : graph_(graph), network_(network), uses_(count_uses(graph)) {}

  void run() {
    NodeId id = 0;
    try {
      for (; id < graph_.size(); ++id) add_node(id);
      for (const NodeId output : graph_.outputs()) {
        network_.set_node(id = output);
        const bool empty = graph_[id].bytes() == 0;
        network_.add_output(empty ? std::nullopt : std::optional(output_source(values_[id])));
      }
    } catch (const Error& error) {
      // `why_not_lowered` does not know the operands' strides, which may call for a copy.
      if (error.kind() != ErrorKind::Unsupported) throw;
      fail(error.kind(), "{}: {}", describe(graph_[id]), refusal(error, network_.capabilities()));
    }
    network_.remove_dead_operators();
  }

 private:
  void add_node(NodeId id) {
    check_interrupt();
    network_.set_node(id);
    const Node& node = graph_[id];
    std::vector<Value> operands;
    std::vector<bool> unshared;
    for (const NodeId operand : node.operands) {
      operands.push_back(values_[operand]);
      unshared.push_back(unshared_[operand]);
    }
    unshared_.push_back(uses_[id] == 1 && (family(node.op) != Family::View || unshared[0]));
    if (std::optional<Value> converted = linear_conversion(graph_, node, values_)) {
      values_.push_back(std::move(*converted));
      return;
    }
    values_.push_back(
        family(node.op) == Family::Source
            ? lower_source(node, inputs_seen_, network_)
            : NodeLowering(graph_, id, std::move(operands), std::move(unshared)).result());
    if (node.op == Op::Input) ++inputs_seen_;
  }

  const Graph& graph_;
  Network& network_;
  std::vector<int32_t> uses_;
  std::vector<Value> values_;  // by node, as is `unshared_`
  std::vector<bool> unshared_;
  size_t inputs_seen_ = 0;
};

// Stands for an operand of any size, as one element repeated.
Value placeholder(const Node& node, Network& network) {
  return {&network, network.input(0, node.dtype, {}).source, node.dtype, fixed(node.shape),
          Strides(node.shape.size(), 0)};
}

}  // namespace

bool has_operator(const Node& node, const Capabilities& capabilities) {
  const Op op = node.op;
  const DML_FEATURE_LEVEL level = capabilities.level;
  if (is_integer_product(op)) {  // rule 93
    return capabilities.has_bytes() &&
           (node.attributes.groups == 1 || level >= DML_FEATURE_LEVEL_5_1);
  }
  if (op == Op::Conv2dWeights) return false;
  if (op == Op::Gelu) return level >= DML_FEATURE_LEVEL_5_1;
  // The reference says nothing of MULTIHEAD_ATTENTION on a row that is masked throughout, nor of
  // what the variance is when MEAN_VARIANCE_NORMALIZATION2 leaves out the mean.
  return op != Op::Attention && op != Op::RmsNorm && op != Op::Sort && !has_trait(op, kInternal);
}

std::optional<std::string> why_not_lowered(const Graph& graph, NodeId id,
                                           const Capabilities& capabilities) {
  const Node& node = graph[id];
  Network network(capabilities);
  try {
    std::vector<Value> operands;
    operands.reserve(node.operands.size());
    for (const NodeId operand : node.operands) {
      operands.push_back(placeholder(graph[operand], network));
    }
    if (family(node.op) == Family::Source) {
      lower_source(node, 0, network);
    } else {
      NodeLowering(graph, id, operands, std::vector<bool>(operands.size())).result();
    }
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Unsupported) throw;
    return refusal(error, capabilities);
  }
  return std::nullopt;
}

void lower(const Graph& graph, Network& network) { GraphLowering(graph, network).run(); }

}  // namespace dmlx::directml
