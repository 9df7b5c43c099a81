#include "passes/half_precision/choice.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "passes/magnitudes.h"

namespace dmlx::half_precision {
namespace {

constexpr double kLargestHalf = 65504;
constexpr double kSmallestNormalHalf = 0x1p-14;
constexpr double kUnbounded = std::numeric_limits<double>::infinity();
// A larger offset would take the digits that a norm then brings back, as would a larger scale those
// of small values. Under the least bound, most values would lie among float16's denormals.
constexpr double kLargestOffset = 256;
constexpr double kLargestScale = 64;
constexpr double kLeastBound = 16;
constexpr int64_t kMostMeasured = int64_t{1} << 22;  // elements of a constant that is no weight
constexpr int64_t kFewRows = 8;

std::span<const NodeId> values_of(const Node& node) {
  return std::span(node.operands).first(narrowed_operands(node));
}

bool uses_matrix_units(const Graph& graph, const Node& node) {
  return (family(node.op) == Family::MatMul || node.op == Op::Conv2d || node.op == Op::Attention) &&
         graph[node.operands[0]].dtype == DType::Float32;
}

bool widens_half(const Graph& graph, const Node& node) {
  return node.op == Op::Cast && graph[node.operands[0]].dtype == DType::Float16;
}

// Whether float16 would overflow on a constant, or lose all its elements' digits.
bool is_unfit_constant(const Graph& graph, NodeId id) {
  const std::optional<Magnitudes> sizes = magnitudes_of(graph, id);
  return sizes && sizes->largest != 0 &&
         (sizes->largest > kLargestHalf || sizes->largest < kSmallestNormalHalf);
}

// A small relative error in these operators' operands stays small beside their results. A phase,
// an exponent, a coordinate or the two sides of a comparison need all their digits.
bool keeps_errors_small(const Node& node, size_t slot) {
  switch (node.op) {
    case Op::Add:
    case Op::Subtract:
    case Op::Multiply:
    case Op::Maximum:
    case Op::Minimum:
    case Op::Negative:
    case Op::Abs:
    case Op::Gelu:
    case Op::Sigmoid:
    case Op::Tanh:
    case Op::Where:
    case Op::ReduceMean:
      return true;
    case Op::Divide:
      return slot == 0;
    default:
      return passes_values_on(node) && slot < narrowed_operands(node);
  }
}

// Not RMS norm: its streams are language models', some of which run far outside float16's range.
bool takes_rounded_values(const Node& node) {
  return node.op == Op::LayerNorm || node.op == Op::GroupNorm;
}

class Chooser {
 public:
  explicit Chooser(const Graph& graph)
      : graph_(graph), constant_(find_constant_nodes(graph)), choices_(graph.size()) {}

  std::vector<Choice> choose(bool narrows_storage) && {
    find_exact_values();
    find_narrow_products();
    spread_wants();
    if (narrows_storage) {
      narrow_stored_values();
      spread_wants();
      find_early_widenings();
    }
    return std::move(choices_);
  }

 private:
  // What a value's readers make of it.
  struct Reading {
    bool is_tolerant = true;  // it only ever reaches narrow products and norms, and gently
    bool is_stored = false;   // some reader takes it from memory
    bool takes_scale = true;  // they can all undo a scale for nothing
  };

  void find_exact_values() {
    for (const NodeId id : graph_.outputs()) choices_[id].is_exact = true;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      if (constant_[id] || node.op == Op::Input ||
          (passes_values_on(node) && choices_[node.operands[0]].is_exact)) {
        choices_[id].is_exact = true;
      }
    }
  }

  // A few rows use each element of a key-value cache about once, so a cast of it would take longer
  // than the product itself.
  bool reads_cache_once(const Node& node) const {
    if (node.op != Op::Attention && node.op != Op::MatMul) return false;
    const NodeId cache = node.operands[1];
    return choices_[cache].is_exact && !constant_[cache] &&
           !widens_half(graph_, graph_[view_source(graph_, cache)]) &&
           hint(node.shape[node.shape.size() - 2]) <= kFewRows;
  }

  // Those with no unfit constant among the values that they read.
  void find_narrow_products() {
    std::vector<bool> read(graph_.size());
    for (NodeId id = graph_.size(); id-- > 0;) {
      const Node& node = graph_[id];
      if (!uses_matrix_units(graph_, node) && !(read[id] && passes_values_on(node))) continue;
      for (const NodeId operand : values_of(node)) read[operand] = true;
    }
    std::vector<bool> unfit(graph_.size());
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      const bool reads_unfit =
          std::ranges::any_of(values_of(node), [&](NodeId operand) { return unfit[operand]; });
      choices_[id].is_narrow =
          uses_matrix_units(graph_, node) && !reads_unfit && !reads_cache_once(node);
      unfit[id] = node.op == Op::Constant ? read[id] && is_unfit_constant(graph_, id)
                                          : passes_values_on(node) && reads_unfit;
    }
  }

  void spread_wants() {
    for (NodeId id = graph_.size(); id-- > 0;) {
      const Choice& choice = choices_[id];
      if (!choice.is_narrow && !(choice.is_wanted && passes_values_on(graph_[id]))) continue;
      for (const NodeId operand : values_of(graph_[id])) choices_[operand].is_wanted = true;
    }
  }

  // Ahead of a reshape, a cast is a part of the kernel before it. After, it would be a kernel.
  void find_early_widenings() {
    std::vector<bool> takes_half(graph_.size());  // some reader would widen it for nothing
    for (NodeId id = graph_.size(); id-- > 0;) {
      const Node& node = graph_[id];
      Choice& choice = choices_[id];
      choice.is_widened_early = node.op == Op::Reshape && !takes_half[id] && !choice.is_wanted;
      const bool widens = family(node.op) == Family::Elementwise || passes_values_on(node) ||
                          has_trait(node.op, kWidens);
      if (!widens || choice.is_widened_early) continue;
      for (const NodeId operand : node.operands) takes_half[operand] = true;
    }
  }

  std::vector<Reading> find_readings() const {
    std::vector<Reading> readings(graph_.size());
    for (const NodeId id : graph_.outputs()) readings[id].is_tolerant = false;
    for (NodeId id = graph_.size(); id-- > 0;) {
      const Node& node = graph_[id];
      const Family kind = family(node.op);
      // What a product reads is rounded anyway, whoever else reads it.
      const bool is_tolerant = readings[id].is_tolerant || choices_[id].is_wanted;
      for (size_t slot = 0; slot < node.operands.size(); ++slot) {
        Reading& reading = readings[node.operands[slot]];
        reading.is_tolerant &=
            choices_[id].is_narrow
                ? slot < narrowed_operands(node)
                : takes_rounded_values(node) || (is_tolerant && keeps_errors_small(node, slot));
        reading.is_stored |= kind != Family::Elementwise && node.op != Op::Broadcast;
        reading.takes_scale &= kind == Family::Elementwise || kind == Family::Norm ||
                               node.op == Op::ReduceMean ||
                               (kind == Family::View && readings[id].takes_scale);
      }
    }
    return readings;
  }

  double constant_bound(NodeId id) const {
    if (element_count(graph_[id].shape).fixed() > kMostMeasured) return kUnbounded;
    const std::optional<Magnitudes> sizes = magnitudes_of(graph_, id);
    const bool is_moderate = sizes && sizes->all_finite && sizes->largest <= kLargestOffset;
    return is_moderate ? sizes->largest : kUnbounded;
  }

  // On the magnitudes of a value, given the user's promise. NaN, from 0 * infinity, bounds nothing.
  double bound_of(NodeId id, const std::vector<double>& bounds) const {
    const Node& node = graph_[id];
    const auto operand = [&](size_t slot) { return bounds[node.operands[slot]]; };
    if (node.op == Op::Constant) return choices_[id].is_wanted ? kUnbounded : constant_bound(id);
    if (choices_[id].is_narrow || widens_half(graph_, node)) return kLargestHalf;
    if (family(node.op) == Family::Norm) {
      const Size row = node.op == Op::GroupNorm ? element_count(node.shape) : node.shape.back();
      return std::sqrt(std::min(row.bounds().high, 0x1p31));
    }
    switch (node.op) {
      case Op::Add:
      case Op::Subtract:
        return operand(0) + operand(1);
      case Op::Multiply:
        return operand(0) * operand(1);
      case Op::Divide:
        return operand(0) / std::abs(uniform_value(graph_, node.operands[1]).value_or(0));
      case Op::Maximum:
      case Op::Minimum:
        return std::max(operand(0), operand(1));
      case Op::Where:
        return std::max(operand(1), operand(2));
      case Op::Sigmoid:
      case Op::Tanh:
        return 1;
      case Op::Negative:
      case Op::Abs:
      case Op::Gelu:
      case Op::ReduceMean:
        return operand(0);
      case Op::Resample:  // whose weights may be negative
        return kUnbounded;
      default:
        break;
    }
    if (!passes_values_on(node)) return kUnbounded;
    double largest = 0;
    for (const NodeId value : values_of(node)) largest = std::max(largest, bounds[value]);
    return largest;
  }

  // A residual stream is a sum of n products, so it may be n times too large. Over a power of two
  // it cannot be, and has the same digits.
  void narrow_stored_values() {
    const std::vector<Reading> readings = find_readings();
    std::vector<double> bounds(graph_.size(), kUnbounded);
    std::vector<bool> is_rough(graph_.size());  // it has a narrow product's error already
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      Choice& choice = choices_[id];
      if (node.dtype != DType::Float32) continue;
      if (const double bound = bound_of(id, bounds); !std::isnan(bound)) bounds[id] = bound;
      is_rough[id] = choice.is_narrow || std::ranges::any_of(node.operands, [&](NodeId operand) {
                       return is_rough[operand];
                     });
      if (choice.is_wanted && !constant_[id]) bounds[id] = std::min(bounds[id], kLargestHalf);
      const Reading& reading = readings[id];
      if (choice.is_wanted || choice.is_narrow || choice.is_exact || !is_rough[id] ||
          !reading.is_tolerant || family(node.op) == Family::View) {
        continue;
      }
      const bool passes_on = passes_values_on(node);
      const bool is_formula = family(node.op) == Family::Elementwise;
      if (!passes_on && !(reading.is_stored && is_formula)) continue;
      const double most = reading.takes_scale && is_formula ? kLargestScale : 1;
      if (bounds[id] < kLeastBound || bounds[id] >= most * kOverflow) continue;
      choice.is_wanted = true;
      while (bounds[id] >= choice.scale * kOverflow) choice.scale *= 2;
    }
  }

  const Graph& graph_;
  const std::vector<bool> constant_;
  std::vector<Choice> choices_;
};

}  // namespace

bool passes_values_on(const Node& node) {
  return family(node.op) == Family::View || node.op == Op::Concat || node.op == Op::Pad ||
         node.op == Op::MaxPool2d || node.op == Op::AveragePool2d || node.op == Op::Resample;
}

// An attention mask stays float32: a row of -1e9 is not a row of -infinity.
size_t narrowed_operands(const Node& node) {
  if (node.op == Op::QuantizedMatMul || node.op == Op::Resample) return 1;
  return node.op == Op::Attention ? 3 : node.operands.size();
}

std::vector<Choice> choose(const Graph& graph, bool narrows_storage) {
  return Chooser(graph).choose(narrows_storage);
}

}  // namespace dmlx::half_precision
