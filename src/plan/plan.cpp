// Turns a graph into steps: gives every stored value a layout, and copies where a kernel needs
// another one.
#include "plan/plan.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "base/interrupt.h"
#include "plan/fusion.h"
#include "plan/homes.h"
#include "plan/layout.h"

namespace dmlx {
namespace {

bool is_same_memory(const SymbolicView& a, const SymbolicView& b) {
  for (size_t axis = 0; axis < a.shape.size(); ++axis) {
    if (a.shape[axis] != 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return a.storage == b.storage && a.offset == b.offset;
}

// NOLINTBEGIN(misc-no-recursion): `write` goes beneath one reshape, whose operand is no reshape
class PlanBuilder {
 public:
  PlanBuilder(const Graph& graph, const PlanOptions& options)
      : graph_(graph),
        options_(options),
        uses_(count_uses(graph)),
        fusion_(fuse(graph, options)),
        wishes_(find_layout_wishes(graph)),
        homes_(find_homes(graph, fusion_, wishes_, options)),
        views_(graph.size()),
        deferred_(graph.size()) {
    defer_joined_groups();
  }

  SymbolicPlan build() && {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      check_interrupt_every(1024, id);
      if (!fusion_.absorbed[id] && !deferred_[id]) views_[id] = lower(id);
    }
    for (size_t position = 0; position < graph_.outputs().size(); ++position) deliver(position);
    return std::move(plan_);
  }

 private:
  // A formula or a repetition that only a Concat or Pad reads waits for that node, and then writes
  // straight into its part of the result, in whatever order that lies.
  void defer_joined_groups() {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      if (node.op != Op::Concat && node.op != Op::Pad) continue;
      const size_t parts = node.op == Op::Pad ? 1 : node.operands.size();
      for (const NodeId part : std::span(node.operands).first(parts)) {
        const auto group = fusion_.groups.find(part);
        const bool is_formula = group != fusion_.groups.end() && !group->second.producer;
        const bool repeats =
            graph_[part].op == Op::Reshape && graph_[graph_[part].operands[0]].op == Op::Broadcast;
        deferred_[part] = uses_[part] == 1 && (is_formula || repeats) && !homes_.contains(part);
      }
    }
  }

  SymbolicView lower(NodeId id) {
    const Node& node = graph_[id];
    switch (node.op) {
      case Op::Input:
        return add_storage(node, {StorageKind::Input, node.bytes(), inputs_++});
      case Op::Constant:
        return add_storage(node, {StorageKind::Constant, node.bytes(), 0, 0, node.constant});
      case Op::Concat:
        return concat(id);
      case Op::Pad:
        return pad(id);
      case Op::Gather:
      case Op::Resample:
        return along_axes(node);
      case Op::Scatter:
        return scatter(id);
      default:
        break;
    }
    switch (family(node.op)) {
      case Family::View:
        return view(id);
      case Family::Elementwise:
        return fused(id);
      case Family::Reduction:
      case Family::AlongAxis:
        return along_axes(node);
      case Family::Norm:
      case Family::MatMul:
      case Family::Window:
      case Family::Attention:
        return finish(producer_step(node, id));
      default:
        fail_unknown(node.op, "the planner");
    }
  }

  SymbolicView add_storage(const Node& node, SymbolicStorage storage) {
    plan_.storages.push_back(std::move(storage));
    return {static_cast<StorageId>(plan_.storages.size() - 1), node.dtype, node.shape,
            packed_strides(node.shape)};
  }

  SymbolicView allocate(const Node& node, const Order& order) {
    SymbolicView view = add_storage(node, {StorageKind::Arena, node.bytes()});
    view.strides = strides_in_order(node.shape, order);
    return view;
  }

  // The value's home if it has one, and else a storage of its own.
  SymbolicView place(NodeId id, const Order& order) {
    const Node& node = graph_[id];
    const auto found = homes_.find(id);
    if (found == homes_.end()) return allocate(node, order);
    const auto& [host, strides, offset] = found->second;
    const auto [entry, is_new] = hosts_.try_emplace(host);
    if (is_new) entry->second = allocate(graph_[host], row_major(host)).storage;
    SymbolicView view{entry->second, node.dtype, node.shape, strides, offset};
    return order.empty() ? view : with_pitch(view, order).value_or(view);
  }

  // Appends the step, and returns its output as it was before any axes were merged.
  SymbolicView finish(SymbolicStep step) {
    SymbolicView output = step.output;
    if (!step.op) merge_elementwise_axes(step);
    if (step.op == Op::MatMul) merge_batch_axes(step);
    plan_.steps.push_back(std::move(step));
    return output;
  }

  static SymbolicStep start(const Node& node) {
    return {.op = node.op, .attributes = node.attributes, .sources = {describe(node)}};
  }

  // Formulas

  int32_t add_leaf(SymbolicStep& step, NodeId id) const {
    Term term{Term::Kind::Load, graph_[id].dtype};
    if (const Node* scalar = scalar_source(graph_, id)) {
      term.kind = Term::Kind::Scalar;
      std::memcpy(&term.bits, scalar->constant->load().get(), item_size(term.dtype));
    } else {
      term.load = static_cast<int32_t>(step.loads.size());
      step.loads.push_back(views_[id]);
    }
    step.formula.push_back(term);
    return static_cast<int32_t>(step.formula.size() - 1);
  }

  void add_formula(SymbolicStep& step, const FusedGroup& group) const {
    std::map<NodeId, int32_t> terms;
    if (group.producer) {
      terms[*group.producer] = 0;
      step.formula.push_back({Term::Kind::Result, graph_[*group.producer].dtype});
    }
    for (const NodeId id : group.members) {
      const Node& node = graph_[id];
      Term term{Term::Kind::Apply, node.dtype, node.op};
      for (size_t slot = 0; slot < node.operands.size(); ++slot) {
        const auto [known, is_new] = terms.try_emplace(node.operands[slot]);
        if (is_new) known->second = add_leaf(step, node.operands[slot]);
        term.arguments[slot] = known->second;
      }
      terms[id] = static_cast<int32_t>(step.formula.size());
      step.formula.push_back(term);
      step.sources.push_back(describe(node));
    }
  }

  // Writes a node's value, or that of a 0-d node everywhere, into `destination`.
  SymbolicView write(NodeId id, SymbolicView destination, const Node& cause) {
    if (deferred_[id] && graph_[id].op == Op::Reshape) {
      const NodeId x = graph_[id].operands[0];
      if (auto strides = reshape_strides(destination.shape, destination.strides, graph_[x].shape)) {
        destination.shape = graph_[x].shape;
        destination.strides = std::move(*strides);
        return write(x, std::move(destination), cause);
      }
      deferred_[id] = false;
      views_[id] = view(id);
    }
    SymbolicStep step{.op = std::nullopt, .output = std::move(destination)};
    if (deferred_[id]) {
      add_formula(step, fusion_.groups.at(id));
    } else {
      add_leaf(step, id);
    }
    for (SymbolicView& load : step.loads) {
      load.strides = broadcast_strides(load.shape, load.strides, step.output.shape);
      load.shape = step.output.shape;
    }
    step.sources.push_back(describe(cause));
    return finish(std::move(step));
  }

  // Layouts

  SymbolicView packed(NodeId id, const Order& order) {
    SymbolicView view = views_[id];
    if (!is_packed_in_order(view, order)) return copied(id, order);
    view.strides = strides_in_order(view.shape, order);
    return view;
  }

  // A window's or a group norm's x, which may be a part of a concatenation.
  SymbolicView as_pixels(const Node& reader) {
    const NodeId x = reader.operands[0];
    const Order order = result_order(reader);
    if (options_.gaps(reader) != Gaps::None && has_whole_runs(views_[x], order)) {
      if (std::optional<SymbolicView> view = with_pitch(views_[x], order)) return *view;
    }
    return packed(x, order);
  }

  // Whether the groups of a norm lie together already, as rows that one kernel can take.
  bool has_short_rows(const Node& norm, NodeId root) const {
    constexpr int64_t kLongestRow = 1 << 16;
    const SymbolicView& x = views_[norm.operands[0]];
    const Size length = element_count(Sizes(x.shape.begin() + 1, x.shape.end()));
    return is_packed(x.shape, x.strides) && !is_packed_in_order(x, result_order(norm)) &&
           !homes_.contains(root) && length.is_fixed() &&
           length.fixed() / norm.attributes.groups <= kLongestRow;
  }

  SymbolicView copied(NodeId id, const Order& order) {
    const auto [copy, is_new] = copies_.try_emplace({id, order});
    if (is_new) copy->second = write(id, allocate(graph_[id], order), graph_[id]);
    return copy->second;
  }

  // Backends pack weights once, so a part of a constant that changes with the sizes is copied.
  SymbolicView as_weights(NodeId id) {
    SymbolicView distinct = views_[id];
    for (size_t axis = 0; axis < distinct.shape.size(); ++axis) {
      if (identical(distinct.strides[axis], 0) && axis + 2 < distinct.shape.size()) {
        distinct.shape[axis] = 1;
      } else if (identical(distinct.shape[axis], 1)) {
        distinct.strides[axis] = 0;
      }
    }
    const bool is_constant = plan_.storages[distinct.storage].kind == StorageKind::Constant;
    return is_constant && !is_fixed(distinct) ? copied(id, row_major(id)) : views_[id];
  }

  Order row_major(NodeId id) const { return all_axes(graph_[id].shape.size()); }

  // What the readers wish for, else the order of the largest of the values that it is made from.
  Order choose_order(NodeId id, const std::vector<NodeId>& sources) const {
    const LayoutWish& wish = wishes_[id];
    if (wish.order) return *wish.order;
    const SymbolicView* model = nullptr;
    for (const NodeId source : sources) {
      const SymbolicView& view = views_[source];
      if (deferred_[source] || repeats_elements(view)) continue;
      if (model == nullptr || hint(element_count(view.shape)) > hint(element_count(model->shape)))
        model = &view;
    }
    if (model == nullptr) return row_major(id);
    const Order order = order_of(*model);
    const Sizes& shape = graph_[id].shape;
    const bool blocks_reshape =
        wish.reshaped_to &&
        !reshape_strides(shape, strides_in_order(shape, order), *wish.reshaped_to);
    return blocks_reshape ? row_major(id) : order;
  }

  // Operators

  SymbolicView view(NodeId id) {
    const Node& node = graph_[id];
    const NodeId x = node.operands[0];
    const Attributes& attributes = node.attributes;
    SymbolicView view = views_[x];
    if (node.op == Op::Transpose) return transposed(std::move(view), attributes.axes);
    if (node.op == Op::Slice) {
      return sliced(std::move(view), attributes.starts, attributes.steps, node.shape);
    }
    if (node.op == Op::Broadcast) {
      view.strides = broadcast_strides(view.shape, view.strides, node.shape);
    } else if (auto strides = reshape_strides(view.shape, view.strides, node.shape)) {
      view.strides = std::move(*strides);
    } else {
      const auto reshaped = [&](const Order& order) {
        return reshape_strides(view.shape, strides_in_order(view.shape, order), node.shape);
      };
      const Order wished = wishes_[x].order.value_or(row_major(x));
      const Order order = reshaped(wished) ? wished : row_major(x);
      const Sizes new_strides = reshaped(order).value();
      view = packed(x, order);
      view.strides = new_strides;
    }
    view.shape = node.shape;
    return view;
  }

  SymbolicView fused(NodeId root) {
    const FusedGroup& group = fusion_.groups.at(root);
    SymbolicStep step = group.producer
                            ? producer_step(graph_[*group.producer], root)
                            : SymbolicStep{.op = std::nullopt,
                                           .output = place(root, choose_order(root, group.leaves))};
    add_formula(step, group);
    return finish(std::move(step));
  }

  // Whether many small matrices meet one wide matrix, and a copy would make them one product.
  static bool has_scattered_rows(const SymbolicStep& product) {
    constexpr int64_t kFewRows = 32;
    constexpr int64_t kManyColumns = 64;
    const SymbolicView& a = product.operands[0];
    const SymbolicView& b = product.operands[1];
    const size_t batch_axes = a.shape.size() - 2;
    for (size_t axis = 0; axis < batch_axes; ++axis) {
      if (!identical(b.strides[axis], 0) && !identical(b.shape[axis], 1)) return false;
    }
    const Size rows = element_count(Sizes(a.shape.begin(), a.shape.end() - 1));
    return hint(a.shape[batch_axes]) < kFewRows && hint(b.shape.back()) >= kManyColumns &&
           !reshape_strides(a.shape, a.strides, {rows, a.shape.back()});
  }

  // A product, window, norm or attention, storing the value `root`.
  SymbolicStep producer_step(const Node& node, NodeId root) {
    SymbolicStep step = start(node);
    const bool has_weights = node.op == Op::MatMul || node.op == Op::Conv2d;
    for (const NodeId id : node.operands) {
      step.operands.push_back(has_weights ? as_weights(id) : views_[id]);
    }
    const bool takes_rows = node.op == Op::GroupNorm && has_short_rows(node, root);
    const Order order = takes_rows ? row_major(root) : result_order(node);
    if (node.op == Op::Attention) {
      for (size_t slot = 0; slot < 3; ++slot) {
        const NodeId id = node.operands[slot];
        SymbolicView& view = step.operands[slot];
        if (view.shape[3] != 1 && view.strides[3] != 1) view = packed(id, row_major(id));
        view.strides[3] = 1;
      }
    } else if (family(node.op) == Family::Window || (node.op == Op::GroupNorm && !takes_rows)) {
      step.operands[0] = as_pixels(node);
      if (node.op == Op::Conv2dWeights) step.operands[1] = packed(node.operands[1], order);
    } else if (node.op != Op::MatMul || has_scattered_rows(step)) {
      step.operands[0] = packed(node.operands[0], order);
    }
    step.output = place(root, order);
    return step;
  }

  // A reduction, a scan or a gather, in whatever order its operand already lies if it can.
  SymbolicView along_axes(const Node& node) {
    const NodeId x = node.operands[0];
    const Sizes& shape = graph_[x].shape;
    const Axes& axes = node.attributes.axes;
    Order order = order_of(views_[x]);
    // A table that is read many times over is worth a copy that makes its rows whole.
    const bool reads_rows =
        node.op == Op::Gather && axes[0] == 0 && hint(node.shape[0]) >= 4 * hint(shape[0]);
    if (reads_rows || !is_packed_in_order(views_[x], order)) order = row_major(x);
    if (node.op == Op::Resample && !is_packed_in_order(views_[x], order_of(views_[x]))) {
      order = wishes_[x].order.value_or(order);
    }
    if (!are_neighbours(shape, order, axes)) {
      std::ranges::stable_partition(order, [&](int64_t a) { return !std::ranges::count(axes, a); });
    }
    SymbolicStep step = start(node);
    step.operands.push_back(around_axes(packed(x, order), shape, order, axes));
    for (const NodeId table : std::span(node.operands).subspan(1)) {
      step.operands.push_back(packed(table, row_major(table)));
    }
    const SymbolicView result = allocate(node, order);
    step.output = around_axes(result, shape, order, axes);
    finish(std::move(step));
    return result;
  }

  // Whether the value fills a temporary in row-major order, and only one node reads any of that.
  bool can_overwrite(NodeId id) const {
    const SymbolicView& view = views_[id];
    while (graph_[id].op == Op::Reshape && uses_[id] == 1) id = graph_[id].operands[0];
    return uses_[id] == 1 && family(graph_[id].op) != Family::View && !homes_.contains(id) &&
           plan_.storages[view.storage].kind == StorageKind::Arena &&
           is_packed(view.shape, view.strides);
  }

  SymbolicView scatter(NodeId id) {
    const Node& node = graph_[id];
    const Axes& axes = node.attributes.axes;
    const Order order = row_major(id);
    const NodeId x = node.operands[0];
    SymbolicView result;
    if (options_.runs_in_order && can_overwrite(x)) {
      result = packed(x, order);
    } else {
      result = write(x, allocate(node, order), node);
      plan_.steps.back().skip_if_in_place = graph_[x].op == Op::Input;
    }
    SymbolicStep step = start(node);
    step.operands = {packed(node.operands[1], {0}),
                     around_axes(packed(node.operands[2], order), node.shape, order, axes)};
    step.output = around_axes(result, node.shape, order, axes);
    finish(std::move(step));
    return result;
  }

  SymbolicView concat(NodeId id) {
    const Node& node = graph_[id];
    const int64_t axis = node.attributes.axes[0];
    const SymbolicView result = place(id, choose_order(id, node.operands));
    SymbolicView part = result;
    for (const NodeId operand : node.operands) {
      part.shape = graph_[operand].shape;
      if (deferred_[operand] || !is_same_memory(views_[operand], part)) write(operand, part, node);
      part.offset += part.shape[axis] * part.strides[axis];
    }
    return result;
  }

  // Fills the borders axis by axis, each time narrowing to what is left, and then the middle.
  SymbolicView pad(NodeId id) {
    const Node& node = graph_[id];
    const SymbolicView result = allocate(node, choose_order(id, {node.operands[0]}));
    SymbolicView rest = result;
    for (const int64_t axis : order_of(result)) {
      const Size& before = node.attributes.pad_before[axis];
      const Size& after = node.attributes.pad_after[axis];
      for (const auto& [start, size] :
           {std::pair(Size(0), before), {node.shape[axis] - after, after}}) {
        SymbolicView border = rest;
        border.offset += start * rest.strides[axis];
        border.shape[axis] = size;
        if (!identical(size, 0)) write(node.operands[1], std::move(border), node);
      }
      rest.offset += before * rest.strides[axis];
      rest.shape[axis] -= before + after;
    }
    write(node.operands[0], std::move(rest), node);
    return result;
  }

  // A value that fills its arena storage in row-major order is computed in the output itself.
  void deliver(size_t position) {
    const NodeId id = graph_.outputs()[position];
    const Node& node = graph_[id];
    const SymbolicView& view = views_[id];
    const SymbolicStorage output{StorageKind::Output, node.bytes(), position};
    SymbolicStorage& storage = plan_.storages[view.storage];
    if (storage.kind == StorageKind::Arena && storage.bytes == output.bytes &&
        is_packed(view.shape, view.strides)) {
      storage = output;
    } else if (const SymbolicView destination = add_storage(node, output); output.bytes > 0) {
      write(id, destination, node);
    }
  }

  const Graph& graph_;
  const PlanOptions& options_;
  const std::vector<int32_t> uses_;
  const Fusion fusion_;
  const std::vector<LayoutWish> wishes_;
  const std::map<NodeId, Home> homes_;
  std::map<NodeId, StorageId> hosts_;
  std::vector<SymbolicView> views_;
  std::vector<bool> deferred_;
  std::map<std::pair<NodeId, Order>, SymbolicView> copies_;
  size_t inputs_ = 0;
  SymbolicPlan plan_;
};
// NOLINTEND(misc-no-recursion)

}  // namespace

SymbolicPlan make_plan(const Graph& graph, const PlanOptions& options) {
  return PlanBuilder(graph, options).build();
}

}  // namespace dmlx
