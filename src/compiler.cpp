#include "compiler.h"

#include <algorithm>
#include <tuple>

#include "backends/provider.h"
#include "passes/block_weights.h"
#include "passes/decompose.h"
#include "passes/half_precision.h"
#include "passes/integer_products.h"
#include "passes/keep_quantized.h"
#include "passes/layers.h"
#include "passes/packed_weights.h"
#include "passes/passes.h"
#include "passes/recognize.h"
#include "passes/rewrite.h"
#include "passes/specialize.h"
#include "passes/weight_gradients.h"

namespace dmlx {
namespace {

// A backend with no kernel for packed weights computes with the same rounded values.
Graph pack_weights(Graph graph, const Backend& backend, WeightFormat format) {
  const bool has_kernel = backend.has_quantized_product();
  if (has_kernel) graph = keep_weights_packed(graph);
  if (format == WeightFormat::Unchanged) return graph;
  graph = quantize_weights(graph, format == WeightFormat::Int4 ? 4 : 8, compute);
  return widen_weights(graph, [&](const Node&) { return has_kernel; });
}

}  // namespace

Graph with_outputs(const Graph& graph, const std::vector<NodeId>& outputs) {
  Graph copy = graph;
  for (const NodeId id : outputs) {
    std::ignore = graph.at(id);
    copy.add_output(id);
  }
  return remove_dead_nodes(copy);
}

// Each statement runs one pass, so that no graph outlives the pass that reads it.
Graph prepare(Graph graph, const Backend& backend, const CompileOptions& options) {
  const auto is_native = [&](const Node& node) { return backend.has_native(node); };
  const auto tidy = [&] {
    graph = simplify(graph);
    graph = merge_duplicates(graph);
  };
  const auto fold = [&] { graph = fold_constants(graph, compute); };
  graph = remove_empty_tensors(graph);
  graph = widen_weights(graph, [&](const Node&) { return backend.has_quantized_product(); });
  graph = multiply_patches(graph, is_native);
  if (options.optimize) {
    tidy();
    graph = keep_quantized(graph, is_native, compute);
    graph = recognize_compounds(graph);
    graph = simplify(graph);
    graph = pack_weights(std::move(graph), backend, options.weights);
    tidy();
    graph = join_layers(graph, is_native);
    graph = hoist_above_views(graph);
    graph = simplify(graph);
    fold();  // the next passes look at the values of constants
    graph = fold_into_convolutions(graph);
    if (backend.merges_products()) graph = merge_products(graph);
    fold();
    // On the CPU, Winograd's algorithm spares the 3 x 3 convolution more.
    if (backend.info().type != DeviceType::Cpu) {
      graph = convolve_before_upsampling(graph);
      fold();
    }
    const HalfPolicy policy = backend.half_policy();
    if (options.precision == Precision::Float16 && policy != HalfPolicy::Weights) {
      graph = policy == HalfPolicy::Storage ? narrow_storage(graph) : narrow_operators(graph);
      fold();
    }
  }
  // Only now is it known which weights are constants, and float16 can no longer touch the sums.
  if (std::optional<Graph> spelled = spell_out_integer_products(graph, is_native)) {
    graph = std::move(*spelled);
    if (options.optimize) {
      graph = simplify(graph);
      fold();
    }
  }
  graph = widen_weights(graph, [&](const Node& node) { return has_packable_weights(graph, node); });
  return decompose(graph, is_native);
}

std::vector<std::string> unsupported_nodes(const Graph& graph, const Backend& backend) {
  std::vector<std::string> lines;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (const std::optional<std::string> reason = backend.why_unsupported(graph, id)) {
      lines.push_back(text("{}: {}", describe(graph[id]), *reason));
    }
  }
  return lines;
}

Graph preview(const Graph& graph, const Backend& backend) {
  Graph flat;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (family(node.op) != Family::Host) {
      flat.add_copy(graph, id, node.operands);
      continue;
    }
    flat.add_input(node.label, node.dtype, node.shape);
    for (const NodeId operand : node.operands) flat.add_output(operand);
  }
  for (const NodeId id : graph.outputs()) flat.add_output(id);
  SizeValues values;
  for (const Symbol symbol : symbols_of(flat)) values.set(symbol, 2);
  const Assumptions assumptions(values);
  return prepare(specialize(flat, Pinning::All), backend, {});
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the bodies nest
std::vector<std::string> survey(const Graph& graph, const Backend& backend) {
  std::vector<std::string> lines;
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const auto& body : graph[id].bodies) {
      std::ranges::move(survey(*body, backend), std::back_inserter(lines));
    }
  }
  std::ranges::move(unsupported_nodes(preview(graph, backend), backend), std::back_inserter(lines));
  return lines;
}

ConstBytes compute(const Graph& graph) {
  // Never destroyed, as a daemon thread may still be compiling while the process exits.
  static Backend* const engine = host_provider().open(0, {.threads = 1}).release();
  Bytes result = allocate_bytes(graph[graph.outputs()[0]].bytes().fixed());
  std::byte* const outputs[] = {result.get()};
  SizeValues none;
  const Assumptions assumptions(none);
  const Graph prepared = prepare(specialize(graph, Pinning::All), *engine, {.optimize = false});
  engine->compile(prepared, {}, engine->make_workspace())->resize(none)->run({}, outputs);
  return result;
}

}  // namespace dmlx
