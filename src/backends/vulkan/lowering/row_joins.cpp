#include "backends/vulkan/lowering/row_joins.h"

#include <algorithm>
#include <bit>

#include "backends/vulkan/lowering/product.h"

namespace dmlx::vulkan {
namespace {

using Sequel = RowProduct::Sequel;
using Kind = Term::Kind;

bool are_identical(const Sizes& a, const Sizes& b) { return std::ranges::equal(a, b, identical); }

bool is_same(const SymbolicView& a, const SymbolicView& b) {
  return a.storage == b.storage && a.dtype == b.dtype && identical(a.offset, b.offset) &&
         are_identical(a.shape, b.shape) && are_identical(a.strides, b.strides);
}

// The view's place in the list, to whose end it is added if it is new.
int32_t place_in(std::vector<SymbolicView>& views, const SymbolicView& view) {
  const auto found = std::ranges::find_if(views, [&](const auto& x) { return is_same(x, view); });
  if (found != views.end()) return static_cast<int32_t>(found - views.begin());
  views.push_back(view);
  return static_cast<int32_t>(views.size() - 1);
}

void for_each_view(SymbolicStep& step, const std::function<void(SymbolicView&)>& change) {
  std::ranges::for_each(step.loads, change);
  change(step.output);
}

int32_t add_term(SymbolicStep& step, const Term& term) {
  step.formula.push_back(term);
  return static_cast<int32_t>(step.formula.size() - 1);
}

// Copies a formula to the end of the step's, and returns its last term there. `add_leaf` adds what
// takes the place of a Load or Result.
int32_t append(SymbolicStep& step, std::span<const Term> formula,
               const std::function<int32_t(Term)>& add_leaf) {
  std::vector<int32_t> renamed;
  for (Term term : formula) {
    if (term.kind == Kind::Apply) {
      for (int32_t& argument : term.arguments) argument = renamed[argument];
    }
    const bool is_leaf = term.kind == Kind::Load || term.kind == Kind::Result;
    renamed.push_back(is_leaf ? add_leaf(term) : add_term(step, term));
  }
  return renamed.back();
}

// An element-wise step that reads a product, and the steps of the plan that it stands for.
struct Consumer {
  std::vector<SymbolicStep> sides;
  std::vector<SymbolicView> columns;
  std::set<size_t> steps;
};

std::vector<SymbolicView> views_into(const SymbolicStep& step, StorageId storage) {
  std::vector<SymbolicView> views;
  for (const SymbolicView& load : step.loads) {
    if (load.storage == storage) place_in(views, load);
  }
  return views;
}

// Cuts the step in two if it reads pairs both ways round, so that each half reads each element
// once.
std::vector<SymbolicStep> sides_of(const SymbolicStep& step, StorageId product) {
  const std::vector<SymbolicView> views = views_into(step, product);
  for (int64_t axis = 0; views.size() == 2 && axis + 1 < std::ssize(views[0].shape); ++axis) {
    const Size& stride = views[0].strides[axis];
    if (!identical(views[0].shape[axis], 2) || !identical(views[1].strides[axis], -stride) ||
        !identical(views[1].offset, views[0].offset + stride)) {
      continue;
    }
    std::vector<SymbolicStep> sides(2, step);
    for (int64_t side = 0; side < 2; ++side) {
      for_each_view(sides[side], [&](SymbolicView& view) {
        view.offset += side * view.strides[axis];
        view.shape.erase(view.shape.begin() + axis);
        view.strides.erase(view.strides.begin() + axis);
      });
    }
    return sides;
  }
  return {step};
}

// Whether the two write parts of one tensor from the same columns, as the halves of a rotation do.
bool are_siblings(const Consumer& a, const Consumer& b) {
  const SymbolicView& first = a.sides[0].output;
  const SymbolicView& second = b.sides[0].output;
  return a.sides.size() + b.sides.size() == 2 && first.storage == second.storage &&
         are_identical(first.strides, second.strides) &&
         std::ranges::is_permutation(a.columns, b.columns, is_same);
}

// Adds the product's own formula, for the columns that one of the sequel's views shows.
int32_t append_product(Sequel& sequel, const SymbolicStep& product, int32_t view) {
  const SymbolicView& columns = sequel.columns[view];
  const std::array<Term, 1> plain = {{{Kind::Result, product.output.dtype}}};
  const auto add_leaf = [&](Term term) {
    if (term.kind == Kind::Result) {
      term.load = view;
      return add_term(sequel.step, term);
    }
    SymbolicView load = product.loads[term.load];
    const Size step = load.strides.back();
    load.offset += columns.offset * step;
    load.shape = columns.shape;
    load.strides = columns.strides;
    for (Size& stride : load.strides) stride *= step;
    term.load = place_in(sequel.step.loads, load);
    return add_term(sequel.step, term);
  };
  return append(sequel.step,
                product.formula.empty() ? std::span<const Term>(plain) : product.formula, add_leaf);
}

// A last conversion that both have goes after the choice, where the store does it for nothing.
void add_choice(SymbolicStep& step, int32_t condition, int32_t if_true, int32_t if_false) {
  const Term a = step.formula[if_true];
  const Term b = step.formula[if_false];
  const DType from = step.formula[a.arguments[0]].dtype;
  if (a.op != Op::Cast || b.op != Op::Cast || from != step.formula[b.arguments[0]].dtype) {
    add_term(step, {Kind::Apply, a.dtype, Op::Where, {condition, if_true, if_false}});
    return;
  }
  const int32_t chosen =
      add_term(step, {Kind::Apply, from, Op::Where, {condition, a.arguments[0], b.arguments[0]}});
  add_term(step, {Kind::Apply, a.dtype, Op::Cast, {chosen}});
}

Sequel make_sequel(const SymbolicStep& product, const Consumer& consumer) {
  Sequel sequel{{.op = std::nullopt, .output = consumer.sides[0].output}, consumer.columns};
  SymbolicStep& step = sequel.step;
  std::vector<int32_t> results;
  results.reserve(consumer.columns.size());
  for (int32_t view = 0; view < std::ssize(consumer.columns); ++view) {
    results.push_back(append_product(sequel, product, view));
  }
  std::vector<int32_t> values;
  values.reserve(consumer.sides.size());
  for (const SymbolicStep& side : consumer.sides) {
    values.push_back(append(step, side.formula, [&](Term term) {
      const SymbolicView& load = side.loads[term.load];
      if (load.storage == product.output.storage) return results[place_in(sequel.columns, load)];
      term.load = place_in(step.loads, load);
      return add_term(step, term);
    }));
  }
  if (values.size() == 2) {
    const int32_t side = add_term(step, {.kind = Kind::Result, .dtype = DType::Float32, .load = 2});
    const int32_t half = add_term(
        step,
        {.kind = Kind::Scalar, .dtype = DType::Float32, .bits = std::bit_cast<uint32_t>(0.5F)});
    const int32_t is_second = add_term(step, {Kind::Apply, DType::Bool, Op::Less, {half, side}});
    add_choice(step, is_second, values[1], values[0]);
  }
  for_each_view(step, [&](SymbolicView& view) {
    view.shape.insert(view.shape.begin(), std::ssize(values));
    view.strides.insert(view.strides.begin(), 0);
  });
  step.output.strides[0] = consumer.sides.back().output.offset - step.output.offset;
  return sequel;
}

class Joiner {
 public:
  Joiner(const Builder& builder, const SymbolicPlan& plan)
      : builder_(builder),
        plan_(plan),
        readers_(plan.storages.size()),
        writers_(plan.storages.size()) {
    for (size_t i = 0; i < plan.steps.size(); ++i) {
      for_each_read(plan.steps[i], [&](const SymbolicView& x) { readers_[x.storage].insert(i); });
      writers_[plan.steps[i].output.storage].insert(i);
    }
  }

  RowJoins find() && {
    for (size_t i = 0; i < plan_.steps.size(); ++i) {
      if (has_one_row(plan_.steps[i])) join(i);
    }
    for (const auto& [place, product] : joins_.products) joins_.absorbed.erase(place);
    return std::move(joins_);
  }

 private:
  bool has_one_row(const SymbolicStep& step) const {
    return is_row_product(builder_, step) &&
           identical(element_count(leading_axes(step.output, 1).shape), 1);
  }

  // Whether the view is all of a temporary, which these steps alone write.
  bool is_temporary(const SymbolicView& view, const std::set<size_t>& steps) const {
    const SymbolicStorage& storage = plan_.storages[view.storage];
    return storage.kind == StorageKind::Arena && identical(view.offset, 0) &&
           writers_[view.storage] == steps &&
           identical(storage.bytes, element_count(view.shape) * item_size(view.dtype));
  }

  void join(size_t index) {
    RowProduct product{plan_.steps[index]};
    std::set<size_t> steps = {index};
    if (const std::optional<size_t> norm = find_norm(product)) steps.insert(*norm);
    const std::vector<std::pair<Sequel, std::set<size_t>>> sequels = find_sequels(index);
    if (sequels.empty() && product.norm) add(product, steps);
    for (auto [sequel, later] : sequels) {
      product.sequel = std::move(sequel);
      later.insert(steps.begin(), steps.end());
      add(product, later);
    }
  }

  void add(RowProduct product, const std::set<size_t>& steps) {
    for (const size_t i : steps) {
      const SymbolicStep& step = plan_.steps[i];
      product.name += (product.name.empty() ? "" : "+") + step_name(step);
      product.sources.insert(product.sources.end(), step.sources.begin(), step.sources.end());
      joins_.absorbed.insert(i);
    }
    joins_.products.emplace(*steps.rbegin(), std::move(product));
  }

  // Whether the formula only converts its result, and multiplies it by its one load if it has one.
  static bool only_scales(const SymbolicStep& norm) {
    std::vector<std::pair<int, int>> powers;  // of the result and of the load, in each term
    for (const Term& term : norm.formula) {
      if (accumulator_type(term.dtype) != DType::Float32 || term.kind == Kind::Scalar) return false;
      if (term.kind != Kind::Apply) {
        powers.emplace_back(term.kind == Kind::Result, term.kind == Kind::Load);
        continue;
      }
      const auto [results, loads] = powers[term.arguments[0]];
      const std::pair<int, int> other = powers[term.arguments[1]];
      if (term.op == Op::Multiply && results + other.first <= 1 && loads + other.second <= 1) {
        powers.emplace_back(results + other.first, loads + other.second);
      } else if (term.op == Op::Cast &&
                 (term.dtype == DType::Float32 || term.dtype == norm.output.dtype)) {
        powers.emplace_back(results, loads);
      } else {
        return false;
      }
    }
    return powers.empty() || powers.back() == std::pair<int, int>(1, norm.loads.size());
  }

  // Takes over the RMS norm that gives the product its row, if only such products read it.
  std::optional<size_t> find_norm(RowProduct& product) const {
    SymbolicView& row = product.step.operands[0];
    if (writers_[row.storage].size() != 1) return {};
    const size_t index = *writers_[row.storage].begin();
    const SymbolicStep& norm = plan_.steps[index];
    const auto takes_it_whole = [&](size_t consumer) {
      const SymbolicStep& step = plan_.steps[consumer];
      return has_one_row(step) && step.operands[0].storage == row.storage &&
             is_temporary(step.operands[0], {index}) && is_always_packed(step.operands[0]) &&
             views_into(step, row.storage).empty();
    };
    if (norm.op != Op::RmsNorm || !identical(norm.output.shape.back(), row.shape.back()) ||
        accumulator_type(norm.operands[0].dtype) != DType::Float32 || !only_scales(norm) ||
        (!norm.loads.empty() && !is_aligned(norm.loads[0], kWidestRun)) ||
        !std::ranges::all_of(readers_[row.storage], takes_it_whole)) {
      return {};
    }
    const SymbolicView& x = norm.operands[0];
    row = {x.storage, x.dtype, row.shape, row.strides, x.offset};
    product.norm = {norm.attributes.epsilon, {}};
    if (!norm.loads.empty()) product.norm->gains = norm.loads[0];
    return index;
  }

  static bool fills_one_slot(const SymbolicStep& step) {
    return step.op == Op::Scatter && !step.attributes.combine &&
           identical(step.operands[0].shape[0], 1) && divides(4, step.output.shape[2]);
  }

  // A scatter straight from the product counts as a copy of its updates.
  std::optional<Consumer> as_consumer(size_t index, StorageId product) const {
    SymbolicStep step = plan_.steps[index];
    if (fills_one_slot(step) && step.operands[0].storage != product) {
      const SymbolicView updates = step.operands[1];
      SymbolicView copy = updates;
      copy.offset = 0;
      step = {.op = std::nullopt,
              .formula = {{Kind::Load, updates.dtype}},
              .loads = {updates},
              .output = copy};
    }
    if (step.op || joins_.absorbed.contains(index)) return {};
    Consumer consumer{sides_of(step, product), {}, {index}};
    consumer.columns = views_into(consumer.sides[0], product);
    const auto has_quads = [](const SymbolicView& x) { return is_fixed(x) && is_aligned(x, 4); };
    if (consumer.columns.size() > 2 || !std::ranges::all_of(consumer.columns, has_quads) ||
        !std::ranges::is_permutation(consumer.columns, views_into(consumer.sides.back(), product),
                                     is_same)) {
      return {};
    }
    return consumer;
  }

  // Has the sequel store in the cache, if a scatter is all that reads its results.
  void join_scatter(Sequel& sequel, std::set<size_t>& steps) const {
    SymbolicView& output = sequel.step.output;
    size_t index = *steps.begin();
    if (!plan_.steps[index].op) {
      if (readers_[output.storage].size() != 1) return;
      index = *readers_[output.storage].begin();
      const SymbolicStep& step = plan_.steps[index];
      if (!fills_one_slot(step) || step.operands[0].storage == output.storage ||
          !is_temporary(output, steps) || !is_temporary(step.operands[1], steps) ||
          !is_aligned(output, 4)) {
        return;
      }
    }
    const SymbolicStep& scatter = plan_.steps[index];
    sequel.slot = {scatter.operands[0], scatter.output.shape[1], scatter.output.shape[2]};
    output.storage = scatter.output.storage;
    output.offset = scatter.output.offset;
    steps.insert(index);
  }

  // Empty unless every reader of the product can join it, and they compute no more than it does.
  std::vector<std::pair<Sequel, std::set<size_t>>> find_sequels(size_t index) const {
    const SymbolicStep& product = plan_.steps[index];
    if (!is_temporary(product.output, {index})) return {};
    std::vector<Consumer> consumers;
    for (const size_t step : readers_[product.output.storage]) {
      std::optional<Consumer> consumer = as_consumer(step, product.output.storage);
      if (!consumer) return {};
      if (consumers.empty() || plan_.steps[step].op || !are_siblings(consumers.back(), *consumer)) {
        consumers.push_back(std::move(*consumer));
      } else {
        consumers.back().sides.push_back(consumer->sides[0]);
        consumers.back().steps.insert(step);
      }
    }
    std::vector<std::pair<Sequel, std::set<size_t>>> sequels;
    int64_t columns = product.output.shape.back().fixed();
    for (const Consumer& consumer : consumers) {
      auto& [sequel, steps] = sequels.emplace_back(make_sequel(product, consumer), consumer.steps);
      columns -= std::ssize(consumer.columns) * element_count(consumer.columns[0].shape).fixed();
      if (columns < 0 || sequel.step.loads.size() > kMostLoads) return {};
      join_scatter(sequel, steps);
    }
    return sequels;
  }

  const Builder& builder_;
  const SymbolicPlan& plan_;
  std::vector<std::set<size_t>> readers_;  // by storage
  std::vector<std::set<size_t>> writers_;
  RowJoins joins_;
};

}  // namespace

RowJoins find_row_joins(const Builder& builder, const SymbolicPlan& plan) {
  return Joiner(builder, plan).find();
}

}  // namespace dmlx::vulkan
