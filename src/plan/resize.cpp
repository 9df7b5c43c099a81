// From a symbolic plan to the plan of one call.
#include <algorithm>

#include "plan/plan.h"

namespace dmlx {
namespace {

void resize(Shape& numbers, const Sizes& sizes, SizeValues& values) {
  numbers.resize(sizes.size());
  for (size_t i = 0; i < sizes.size(); ++i) numbers[i] = values(sizes[i]);
}

void resize(View& view, const SymbolicView& symbolic, SizeValues& values) {
  view.storage = symbolic.storage;
  view.dtype = symbolic.dtype;
  resize(view.shape, symbolic.shape, values);
  resize(view.strides, symbolic.strides, values);
  view.offset = values(symbolic.offset);
}

void resize(std::vector<View>& views, const std::vector<SymbolicView>& symbolic,
            SizeValues& values) {
  views.resize(symbolic.size());
  for (size_t i = 0; i < views.size(); ++i) resize(views[i], symbolic[i], values);
}

}  // namespace

bool is_fixed(const SymbolicView& view) {
  return is_fixed(view.shape) && is_fixed(view.strides) && view.offset.is_fixed();
}

bool is_fixed(const SymbolicStep& step) {
  bool result = is_fixed(step.output);
  for_each_read(step, [&](const SymbolicView& view) { result = result && is_fixed(view); });
  for_each_size(step.attributes, [&](const Size& size) { result = result && size.is_fixed(); });
  return result;
}

void resize(Step& step, const SymbolicStep& symbolic, SizeValues& values) {
  resize(step.attributes.pad_before, symbolic.attributes.pad_before, values);
  resize(step.attributes.pad_after, symbolic.attributes.pad_after, values);
  resize(step.operands, symbolic.operands, values);
  resize(step.loads, symbolic.loads, values);
  resize(step.output, symbolic.output, values);
}

void resize_storages(Plan& plan, const SymbolicPlan& symbolic, SizeValues& values) {
  for (size_t i = 0; i < symbolic.storages.size(); ++i) {
    plan.storages[i].bytes = values(symbolic.storages[i].bytes);
  }
}

Plan evaluate(const SymbolicPlan& plan, SizeValues& values) {
  Plan result;
  for (const SymbolicStorage& storage : plan.storages) {
    result.storages.push_back(
        {storage.kind, values(storage.bytes), storage.position, 0, storage.constant});
  }
  for (const SymbolicStep& step : plan.steps) {
    result.steps.push_back({.op = step.op,
                            .attributes = evaluate(step.attributes, values),
                            .formula = step.formula,
                            .skip_if_in_place = step.skip_if_in_place,
                            .tag = step.tag,
                            .sources = step.sources});
    resize(result.steps.back(), step, values);
  }
  return result;
}

}  // namespace dmlx
