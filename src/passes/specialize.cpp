#include "passes/specialize.h"

#include <numeric>

#include "base/interrupt.h"
#include "passes/rewrite.h"

namespace dmlx {
namespace {

using enum Condition::Relation;

// A range or a number that varies is a view of one table, so that no backend needs a kernel for it
// and a new size moves nothing but an offset.
constexpr int64_t kTableLength = int64_t{1} << 16;

ConstantPtr range_constant(int64_t count) {
  std::vector<int32_t> values(count);
  std::iota(values.begin(), values.end(), 0);
  return Constant::copy_of(values.data(), 4 * count);
}

NodeId table_part(Graph& graph, const Size& start, const Size& count, DType dtype) {
  // Never destroyed, as a daemon thread may still be compiling while the process exits.
  static const auto* const kTable = new ConstantPtr(range_constant(kTableLength));
  const NodeId table = graph.add_constant(*kTable, DType::Int32, {kTableLength});
  return graph.cast(
      graph.add(Op::Slice, {table}, {.shape = {count}, .starts = {start}, .steps = {1}}), dtype);
}

NodeId with_low_digit(Graph& graph, NodeId high, NodeId low) {
  const NodeId base = graph.full(kTableLength, graph[high].dtype, graph[high].shape);
  return graph.add(Op::Add, {graph.add(Op::Multiply, {high, base}), low});
}

NodeId add_number(Graph& graph, const Size& value) {  // NOLINT(misc-no-recursion): four digits
  if (value.is_fixed()) {
    const int64_t number = value.fixed();
    return graph.add_constant(Constant::copy_of(&number, sizeof number), DType::Int64, {});
  }
  if (value < 0) return graph.add(Op::Not, {add_number(graph, -1 - value)});
  const auto digit = [&](const Size& at) {
    return graph.reshape(table_part(graph, at, 1, DType::Int64), {});
  };
  if (value < kTableLength) return digit(value);
  return with_low_digit(graph, add_number(graph, value / kTableLength),
                        digit(value % kTableLength));
}

// NOLINTBEGIN(misc-no-recursion): a Size has a limited depth
class Substitution {
 public:
  explicit Substitution(Pinning pinning) : pinning_(pinning) {}

  Size operator()(const Size& size) {
    if (size.is_fixed()) return size;
    auto known = sums_.find(size.terms()->fingerprint);
    if (known == sums_.end()) {
      Size sum;
      for (const auto& [coefficient, factors] : size.terms()->monomials) {
        Size product = coefficient;
        for (const FactorPtr& factor : factors) product *= replace(*factor);
        sum += product;
      }
      known = sums_.emplace(size.terms()->fingerprint, sum).first;
    }
    return known->second + size.constant();
  }

 private:
  Size replace(const Factor& factor) {
    if (factor.kind == Factor::Kind::Named) return replace_name(factor);
    Sizes arguments = factor.arguments;
    for (Size& argument : arguments) argument = (*this)(argument);
    if (factor.kind != Factor::Kind::Stretched) {
      return apply_factor(factor.kind, arguments, factor.scale);
    }
    for (const Size& argument : arguments) {
      if (decide({argument - 1, NotZero})) return argument;
    }
    return 1;
  }

  // Knowing that a name is at least 2 settles most minima, and most tests for emptiness.
  Size replace_name(const Factor& factor) const {
    const Size name = Size::named(factor.symbol, factor.name, factor.bounds);
    const int64_t value = hint(name);
    if (pinning_ == Pinning::All || value == 0 || value == 1) {
      decide({name - value, Zero});
      return value;
    }
    const Bounds bounds = name >= 2 ? Bounds{2, factor.bounds.high} : Bounds{factor.bounds.low, 1};
    return Size::named(factor.symbol, factor.name, bounds);
  }

  Pinning pinning_;
  std::map<Fingerprint, Size> sums_;
};
// NOLINTEND(misc-no-recursion)

NodeId add_specialized(Graph& target, Node node, Substitution& substitute) {
  for_each_size(node.attributes, [&](Size& size) { size = substitute(size); });
  target.set_label(node.label);
  if (node.op == Op::SizeValue) return add_number(target, node.attributes.sizes.at(0));
  if (node.op == Op::Iota) {
    check_sizes(node.attributes.shape, node.dtype);
    return add_positions(target, node.attributes.shape.at(0), node.dtype);
  }
  if (node.op != Op::Input) return target.add_like(node, node.operands);
  for (Size& size : node.shape) size = substitute(size);
  return target.add_input(node.label, node.dtype, node.shape);
}

}  // namespace

NodeId add_positions(Graph& graph, const Size& count, DType dtype) {  // NOLINT(misc-no-recursion)
  if (count <= kTableLength) {
    if (!count.is_fixed()) return table_part(graph, 0, count, dtype);
    return graph.cast(graph.add_constant(range_constant(count.fixed()), DType::Int32, {count}),
                      dtype);
  }
  const Sizes grid = {ceil_div(count, kTableLength), kTableLength};
  const NodeId rows = graph.reshape(add_positions(graph, grid[0], dtype), {grid[0], 1});
  const NodeId columns = add_positions(graph, kTableLength, dtype);
  const NodeId all =
      with_low_digit(graph, graph.broadcast(rows, grid), graph.broadcast(columns, grid));
  return graph.add(Op::Slice, {graph.reshape(all, {element_count(grid)})},
                   {.shape = {count}, .starts = {0}, .steps = {1}});
}

Graph specialize(const Graph& graph, Pinning pinning) {
  Substitution substitute(pinning);
  std::vector<NodeId> renamed(graph.size());
  Graph target;
  for (NodeId id = 0; id < graph.size(); ++id) {
    check_interrupt();
    Node node = graph[id];
    for (NodeId& operand : node.operands) operand = renamed[operand];
    try {
      renamed[id] = add_specialized(target, std::move(node), substitute);
    } catch (const Error& error) {
      if (graph[id].label.empty()) throw;
      fail(error.kind(), "'{}': {}", graph[id].label, error.what());
    }
  }
  for (const NodeId id : graph.outputs()) target.add_output(renamed[id]);
  return remove_dead_nodes(target);
}

}  // namespace dmlx
