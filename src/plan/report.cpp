// Names, costs and identities of a plan's parts.
#include <algorithm>

#include "plan/plan.h"

namespace dmlx {
namespace {

template <class S>
S distinct_bytes(const ViewOf<S>& view) {
  S bytes = item_size(view.dtype);
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (!identical(view.strides[axis], 0)) bytes *= view.shape[axis];
  }
  return bytes;
}

template <class S>
S operator_flops(Op op, const StepOf<S>& step) {
  const S results = element_count(step.output.shape);
  const std::vector<S>& x = step.operands[0].shape;
  switch (family(op)) {
    case Family::Movement:
      return op == Op::Resample ? 2 * results * step.operands[1].shape[0] : S{0};
    case Family::MatMul:
      return 2 * results * x.back();
    case Family::Window: {
      if (op == Op::Conv2dWeights) {
        const std::vector<S>& g = step.operands[1].shape;
        return 2 * results * g[0] * g[2] * g[3];
      }
      if (!is_convolution(op)) return results * element_count(step.attributes.window);
      const std::vector<S>& weights = step.operands[1].shape;
      return 2 * results * weights[1] * weights[2] * weights[3];
    }
    case Family::Attention:
      return 2 * (element_count(x) + results) * step.operands[1].shape[2];
    default:
      return element_count(x);
  }
}

std::string view_text(const Plan& plan, const View& view) {
  static constexpr const char* kPrefixes[] = {"input", "output", "constant", "temp"};
  const Storage& storage = plan.storages[view.storage];
  const bool is_argument = storage.kind <= Storage::Kind::Output;
  return text("{}{}:{}{}", kPrefixes[static_cast<int>(storage.kind)],
              is_argument ? storage.position : view.storage, view.dtype, view.shape);
}

template <class S>
std::string name_of(const StepOf<S>& step) {
  std::string name = step.op ? to_text(*step.op) : "";
  for (const Term& term : step.formula) {
    if (term.kind == Term::Kind::Apply) name += (name.empty() ? "" : "+") + to_text(term.op);
  }
  if (!name.empty()) return name;
  return step.loads.empty() ? "fill" : "copy";
}

template <class S>
S flops_of(const StepOf<S>& step) {
  const int64_t applied = std::ranges::count(step.formula, Term::Kind::Apply, &Term::kind);
  return applied * element_count(step.output.shape) +
         (step.op ? operator_flops(*step.op, step) : S{0});
}

template <class S>
S bytes_of(const StepOf<S>& step) {
  if (step.op == Op::Gather) return 2 * distinct_bytes(step.output);
  if (step.op == Op::Scatter) return 2 * distinct_bytes(step.operands[1]);
  S bytes = distinct_bytes(step.output);
  for_each_read(step, [&](const ViewOf<S>& view) { bytes += distinct_bytes(view); });
  return bytes;
}

}  // namespace

std::string step_name(const Step& step) { return name_of(step); }
std::string step_name(const SymbolicStep& step) { return name_of(step); }
int64_t step_flops(const Step& step) { return flops_of(step); }
Size step_flops(const SymbolicStep& step) { return flops_of(step); }
int64_t step_bytes(const Step& step) { return bytes_of(step); }
Size step_bytes(const SymbolicStep& step) { return bytes_of(step); }

Fingerprint view_fingerprint(const Plan& plan, const View& view) {
  return view_fingerprint(*plan.storages[view.storage].constant, view);
}

Fingerprint view_fingerprint(const Constant& constant, const View& view) {
  Fingerprint result = constant.fingerprint();
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    result = result.with(view.shape[axis]).with(view.shape[axis] == 1 ? 0 : view.strides[axis]);
  }
  return result.with(view.offset).with(static_cast<int64_t>(view.dtype));
}

std::string to_text(const Plan& plan) {
  std::string result;
  for (const Step& step : plan.steps) {
    std::string reads;
    for_each_read(step, [&](const View& view) {
      reads += (reads.empty() ? "" : ", ") + view_text(plan, view);
    });
    result += text("{} = {}({})\n", view_text(plan, step.output), step_name(step), reads);
  }
  return result;
}

}  // namespace dmlx
