#include <algorithm>

#include "passes/magnitudes.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace dmlx {
namespace {

constexpr double kLargestHalf = 65504;
constexpr double kSmallestNormalHalf = 0x1p-14;

bool uses_matrix_units(const Node& node) {
  return node.dtype == DType::Float32 &&
         (node.op == Op::MatMul || node.op == Op::Conv2d || node.op == Op::Attention);
}

// These only pick or average their operands' values, so they can work in float16 themselves.
bool passes_values_on(const Node& node) {
  return family(node.op) == Family::View || node.op == Op::Concat || node.op == Op::Pad ||
         node.op == Op::MaxPool2d || node.op == Op::AveragePool2d;
}

// An attention mask stays float32: a row of -1e9 is not a row of -infinity.
size_t narrowed_operands(const Node& node) {
  return node.op == Op::Attention ? 3 : node.operands.size();
}

// Whether float16 would overflow on a constant, or lose all its elements' digits.
bool is_unfit_constant(const Graph& graph, NodeId id) {
  const std::optional<Magnitudes> sizes = magnitudes_of(graph, id);
  return sizes && sizes->largest != 0 &&
         (sizes->largest > kLargestHalf || sizes->largest < kSmallestNormalHalf);
}

// The products to narrow: those with no such constant among the values that they read.
std::vector<bool> find_narrow_products(const Graph& graph) {
  std::vector<bool> read(graph.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    if (!uses_matrix_units(node) && !(read[id] && passes_values_on(node))) continue;
    for (size_t slot = 0; slot < narrowed_operands(node); ++slot) read[node.operands[slot]] = true;
  }
  std::vector<bool> unfit(graph.size());
  std::vector<bool> narrow(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const bool reads_unfit =
        std::ranges::any_of(std::span(node.operands).first(narrowed_operands(node)),
                            [&](NodeId operand) { return unfit[operand]; });
    narrow[id] = uses_matrix_units(node) && !reads_unfit;
    unfit[id] = node.op == Op::Constant ? read[id] && is_unfit_constant(graph, id)
                                        : passes_values_on(node) && reads_unfit;
  }
  return narrow;
}

class HalfPrecision {
 public:
  explicit HalfPrecision(const Graph& graph)
      : narrow_(find_narrow_products(graph)),
        wanted_(graph.size()),
        exact_(find_constant_nodes(graph)),
        halves_(graph.size(), kNone) {
    for (const NodeId id : graph.outputs()) exact_[id] = true;
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      if (node.op == Op::Input || (passes_values_on(node) && exact_[node.operands[0]])) {
        exact_[id] = true;
      }
    }
    for (NodeId id = graph.size(); id-- > 0;) {
      if (!computed_in_half(graph, id)) continue;
      const Node& node = graph[id];
      for (size_t slot = 0; slot < narrowed_operands(node); ++slot)
        wanted_[node.operands[slot]] = true;
    }
  }

  std::optional<NodeId> operator()(const Rewrite& r) {
    const Node& node = r.node();
    const bool views_half = family(node.op) == Family::View && only_half(node.operands[0]);
    if (computed_in_half(r.source, r.id) || views_half) {
      std::vector<NodeId> operands = node.operands;
      for (size_t slot = 0; slot < operands.size(); ++slot) {
        operands[slot] =
            slot < narrowed_operands(node) ? half(r, operands[slot]) : wide(r, operands[slot]);
      }
      halves_[r.id] = r.target.add_like(node, std::move(operands));
      if (narrow_[r.id] || views_half) exact_[r.id] = false;
      if (only_half(r.id)) return r.target.cast(halves_[r.id], DType::Float32);
    }
    std::vector<NodeId> operands = node.operands;
    for (NodeId& operand : operands) operand = wide(r, operand);
    const NodeId copy = r.target.add_copy(r.source, r.id, std::move(operands));
    if (wanted_[r.id] && halves_[r.id] == kNone) {
      halves_[r.id] = r.target.cast(copy, DType::Float16);
    }
    return copy;
  }

 private:
  static constexpr NodeId kNone = -1;

  bool computed_in_half(const Graph& graph, NodeId id) const {
    return narrow_[id] || (wanted_[id] && passes_values_on(graph[id]));
  }

  bool only_half(NodeId id) const { return halves_[id] != kNone && !exact_[id]; }

  // Every reader widens for itself, so that the cast fuses into it.
  NodeId wide(const Rewrite& r, NodeId id) const {
    return only_half(id) ? r.target.cast(halves_[id], DType::Float32) : r.renamed[id];
  }

  NodeId half(const Rewrite& r, NodeId id) {
    if (halves_[id] == kNone) halves_[id] = r.target.cast(r.renamed[id], DType::Float16);
    return halves_[id];
  }

  std::vector<bool> narrow_;    // a product to compute in float16
  std::vector<bool> wanted_;    // a reader needs it in float16
  std::vector<bool> exact_;     // it exists in float32 anyway, for the other readers
  std::vector<NodeId> halves_;  // its float16 form in the target
};

}  // namespace

Graph use_half_precision(const Graph& graph) { return rewrite(graph, HalfPrecision(graph)); }

}  // namespace dmlx
