#include "backends/directml/report.h"

namespace dmlx::directml {
namespace {

std::string operator_line(const Operator& op) {
  std::string results;
  for (const Value& output : op.outputs)
    results += text(results.empty() ? "%{}" : ", %{}", output.source);
  std::string operands;
  for (const std::optional<Value>& input : op.inputs) {
    if (input) operands += text(operands.empty() ? "%{}" : ", %{}", input->source);
  }
  const std::string fused = op.activation ? text("+{}", op.activation->name) : "";
  const Value& last = op.outputs.back();
  return text("  {} = {}{}({}) {}{}\n", results, op.operation.name, fused, operands, last.dtype,
              last.shape);
}

StepProfile describe_step(const Graph& graph, const Network& network, const Subgraph& subgraph) {
  StepProfile step;
  step.name = text("graph of {} operators", subgraph.end - subgraph.begin);
  std::set<NodeId> nodes;
  for (size_t i = subgraph.begin; i < subgraph.end; ++i) {
    const Operator& op = network.operators()[i];
    nodes.insert(op.nodes.begin(), op.nodes.end());
    step.flops += op.flops;
  }
  for (const NodeId node : nodes) step.sources.push_back(describe(graph[node]));
  for (const SourceId id : subgraph.inputs) step.bytes += network.source(id).bytes;
  for (const SourceId id : subgraph.outputs) step.bytes += network.source(id).bytes;
  return step;
}

}  // namespace

std::vector<StepProfile> describe_steps(const Graph& graph, const Network& network,
                                        const std::vector<Partition>& partitions) {
  std::vector<StepProfile> steps;
  steps.reserve(partitions.size());
  for (const Partition& partition : partitions)
    steps.push_back(describe_step(graph, network, partition.subgraph));
  return steps;
}

std::string list_operators(const Context& context, const Network& network,
                           const std::vector<Partition>& partitions) {
  std::string listing = text("DirectML feature level {}, from {}\n",
                             level_name(context.capabilities().level), context.library_path());
  for (size_t s = 0; s < partitions.size(); ++s) {
    const Partition& partition = partitions[s];
    listing += text("partition {}: {} owned and {} shared weights\n", s, partition.owned.size(),
                    partition.shared.size());
    for (size_t i = partition.subgraph.begin; i < partition.subgraph.end; ++i) {
      listing += operator_line(network.operators()[i]);
    }
  }
  return listing;
}

}  // namespace dmlx::directml
