#include "backends/vulkan/lowering/lower.h"

#include <algorithm>

#include "backends/vulkan/lowering/builder.h"
#include "backends/vulkan/lowering/decoding.h"
#include "backends/vulkan/lowering/integer_product.h"
#include "backends/vulkan/lowering/row_joins.h"
#include "base/interrupt.h"

namespace dmlx::vulkan {
namespace {

// One work group takes a whole row. Longer rows are quicker as separate reductions.
constexpr int64_t kLongestRow = int64_t{1} << 18;
// What the portable attention kernel holds in shared memory and in its threads.
constexpr int64_t kLargestKey = 1024;
constexpr int64_t kLargestValue = 128;  // in runs of lanes
// lavapipe silently ends a thread's loops after 65,535 rounds in all.
constexpr int64_t kSoftwareRounds = 30000;

std::optional<std::string> why_too_long_for_software(const Graph& graph, const Node& node) {
  Size rounds = 0;
  if (node.op == Op::Attention) {
    const Sizes& keys = graph[node.operands[1]].shape;
    rounds = ceil_div(keys[2], 128) * (keys[3] + node.shape[3]) / lanes_for(keys[3]);
  } else if (is_integer_product(node.op)) {
    rounds = element_count(graph[node.operands[1]].shape) /
             element_count(graph[node.operands[3]].shape) / 2;
  } else if (node.op == Op::Conv2d) {
    const Sizes& weights = graph[node.operands[1]].shape;
    if (identical(weights[1], 1)) rounds = weights[2] * weights[3];
  } else if (family(node.op) == Family::Window) {
    rounds = element_count(node.attributes.window);
  }
  if (rounds <= kSoftwareRounds) return std::nullopt;
  return "its window, depth or key sequence is too long for a software rasteriser";
}

// Whether the kernel follows this operand's strides, and so never counts the repeats of a
// broadcast.
bool reads_repeats_in_place(const Graph& graph, const Node& node, size_t slot) {
  const Node& operand = graph[node.operands[slot]];
  if (operand.op != Op::Broadcast) return false;
  if (node.op == Op::Attention) return slot == 3;
  const Sizes& matrices = graph[operand.operands[0]].shape;
  return node.op == Op::MatMul &&
         std::equal(matrices.end() - 2, matrices.end(), operand.shape.end() - 2);
}

// A broadcast takes no memory unless it is an output, so its readers answer for its size.
bool has_too_many_elements(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const auto is_too_large = [&](NodeId x) { return element_count(graph[x].shape) > kMostElements; };
  for (size_t slot = 0; slot < node.operands.size(); ++slot) {
    if (is_too_large(node.operands[slot]) && !reads_repeats_in_place(graph, node, slot))
      return true;
  }
  return is_too_large(id) &&
         (node.op != Op::Broadcast || std::ranges::count(graph.outputs(), id) > 0);
}

void lower_step(Builder& builder, const SymbolicStep& step) {
  if (!step.op) return lower_elementwise(builder, step);
  switch (*step.op) {
    case Op::Gather:
      return lower_gather(builder, step);
    case Op::Resample:
      return lower_resample(builder, step);
    case Op::Scatter:
      return lower_scatter(builder, step);
    case Op::CumSum:
    case Op::CumProd:
      return lower_scan(builder, step);
    case Op::ArgSort:
      return lower_sort(builder, step);
    case Op::Softmax:
    case Op::LayerNorm:
    case Op::RmsNorm:
      return lower_normalization(builder, step);
    case Op::GroupNorm:
      return lower_group_norm(builder, step);
    case Op::MatMul:
      if (is_row_product(builder, step)) return lower_row_product(builder, {step});
      return lower_matmul(builder, step);
    case Op::QuantizedMatMul:
      return lower_quantized_matmul(builder, step);
    case Op::IntegerMatMul:
    case Op::IntegerConv2d:
      return lower_integer_product(builder, step);
    case Op::Conv2d:
    case Op::MaxPool2d:
    case Op::AveragePool2d:
      return lower_window(builder, step);
    case Op::Attention:
      if (is_decoding(step)) return lower_decoding(builder, step);
      return lower_attention(builder, step);
    case Op::ReduceSum:
    case Op::ReduceProd:
    case Op::ReduceMin:
    case Op::ReduceMax:
    case Op::ReduceMean:
    case Op::ArgMin:
    case Op::ArgMax:
      return lower_reduction(builder, step);
    default:
      fail_unknown(*step.op, "the Vulkan backend");
  }
}

}  // namespace

bool has_kernel(const Node& node) {
  if (node.op == Op::Conv2dWeights) return false;
  if (node.op == Op::Softmax) return node.shape[node.attributes.axes[0]] <= kLongestRow;
  if (node.op == Op::GroupNorm) return true;
  if (family(node.op) == Family::Norm) return node.shape.back() <= kLongestRow;
  if (node.op != Op::Attention) return node.op != Op::Sort;
  return node.dtype != DType::Float64 && node.shape[3].is_fixed() &&
         node.shape[3] / lanes_for(node.shape[3]) <= kLargestValue;
}

std::optional<std::string> why_no_kernel(const Graph& graph, NodeId id,
                                         const Capabilities& capabilities) {
  const Node& node = graph[id];
  if (has_too_many_elements(graph, id)) {
    return text("a tensor has at most {} elements on Vulkan", kMostElements);
  }
  const auto is_double = [&](NodeId operand) { return graph[operand].dtype == DType::Float64; };
  const bool only_moves = family(node.op) == Family::Source || family(node.op) == Family::View;
  if (!capabilities.float64 && !only_moves &&
      (is_double(id) || std::ranges::any_of(node.operands, is_double))) {
    return "the device has no float64 arithmetic";
  }
  if (node.op == Op::Scatter && node.attributes.combine && item_size(node.dtype) == 8 &&
      !capabilities.atomics64) {
    return "the device has no 64-bit atomic operations";
  }
  if (node.op == Op::Attention && graph[node.operands[0]].shape[3] > kLargestKey) {
    return text("a head's queries and keys have at most {} elements on Vulkan", kLargestKey);
  }
  if (capabilities.type == DeviceType::Software) return why_too_long_for_software(graph, node);
  return std::nullopt;
}

PlanOptions plan_options() {
  const auto gaps = [](const Node& node) {
    // The kernels that join a product of one row to its readers take its storage for its own.
    const bool has_rows = node.op == Op::MatMul && hint(node.shape[node.shape.size() - 2]) > 1;
    const bool has_room = has_rows || node.op == Op::GroupNorm ||
                          (family(node.op) == Family::Window && !is_integer_product(node.op));
    return has_room ? Gaps::Anywhere : Gaps::None;
  };
  return {
      .takes_epilogue = [](const Node&) { return true; }, .max_loads = kMostLoads, .gaps = gaps};
}

Lowered lower(const SymbolicPlan& plan, Symbol free_symbol, const Capabilities& capabilities,
              const Chooser& choose) {
  Builder builder(plan, free_symbol, capabilities, choose);
  const RowJoins joins = find_row_joins(builder, plan);
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    check_interrupt();
    builder.begin_step(i);
    if (const auto joined = joins.products.find(i); joined != joins.products.end()) {
      lower_row_product(builder, joined->second);
    } else if (!joins.absorbed.contains(i)) {
      lower_step(builder, plan.steps[i]);
    }
  }
  return builder.take();
}

}  // namespace dmlx::vulkan
