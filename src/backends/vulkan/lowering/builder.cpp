#include "backends/vulkan/lowering/builder.h"

#include <algorithm>
#include <bit>

#include "backends/vulkan/lowering/pitched_rows.h"

namespace dmlx::vulkan {
namespace {

// The stride of an axis of size 1 means nothing, and so may vary.
std::optional<View> fixed_view(SymbolicView view) {
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (identical(view.shape[axis], 1)) view.strides[axis] = 0;
  }
  if (!is_fixed(view)) return std::nullopt;
  return {{view.storage, view.dtype, fixed(view.shape), fixed(view.strides), view.offset.fixed()}};
}

}  // namespace

Builder::Builder(const SymbolicPlan& source, Symbol free_symbol, const Capabilities& capabilities,
                 const Chooser& choose)
    : source_(source), free_symbol_(free_symbol), capabilities_(capabilities), choose_(choose) {
  lowered_.storages = source.storages;
  lowered_.is_general = free_symbol > 0;
  for (const SymbolicStep& step : source.steps) {
    ++writers_[step.output.storage];
    if (step.op != Op::MatMul) continue;
    const ConstantPtr& weights = source.storages[step.operands[1].storage].constant;
    if (weights) matrix_weight_bytes_ += weights->size();
  }
}

bool Builder::is_one_of_many_parts(const SymbolicView& view) const {
  constexpr int kFewParts = 32;
  constexpr int64_t kSmallPart = 1 << 16;
  const auto writers = writers_.find(view.storage);
  return writers != writers_.end() && writers->second > kFewParts &&
         hint(element_count(view.shape)) <= kSmallPart;
}

size_t Builder::choose(size_t count) const {
  const SymbolicStep& step = source_.steps[origin_];
  return count > 1 && is_fixed(step) ? choose_(source_, step, count) : 0;
}

Fingerprint Builder::under_conditions(Fingerprint key) const {
  for (const auto& [value, relation] : conditions_) {
    key = key.with(value.fingerprint()).with(static_cast<int64_t>(relation));
  }
  return key;
}

Size Builder::decide_later(std::string_view name, Sizes inputs, Decision::Rule rule, int64_t most) {
  if (most == 0) return 0;
  if (is_fixed(inputs)) return rule(fixed(inputs));
  Fingerprint key = Fingerprint{}.with(name);
  for (const Size& input : inputs) key = key.with(input.fingerprint());
  const auto [entry, is_new] = decided_.try_emplace(under_conditions(key), free_symbol_);
  if (is_new) {
    lowered_.decisions.push_back({free_symbol_++, std::move(inputs), std::move(rule), conditions_});
  }
  return Size::named(entry->second, std::string(name), {0, static_cast<double>(most)});
}

void Builder::when(const Condition& condition, const std::function<void()>& add_kernels) {
  if (const std::optional<bool> proven = condition.proven()) {
    if (*proven) add_kernels();
    return;
  }
  conditions_.push_back(condition);
  add_kernels();
  conditions_.pop_back();
}

void Builder::for_each_option(const Size& choice, std::span<const int64_t> options,
                              const std::function<void(int64_t)>& add_kernels) {
  if (choice.is_fixed()) return add_kernels(choice.fixed());
  for (const int64_t option : options) {
    when({choice - option, Condition::Relation::Zero}, [&] { add_kernels(option); });
  }
}

bool Builder::is_weights(const SymbolicView& view) const {
  return lowered_.storages[view.storage].kind == StorageKind::Constant && fixed_view(view);
}

std::pair<ConstantPtr, View> Builder::weights_of(const SymbolicView& view) const {
  return {lowered_.storages[view.storage].constant, fixed_view(view).value()};
}

SymbolicView Builder::add_weights(ConstantPtr packed) {
  const int64_t bytes = packed->size();
  return add_storage({.kind = StorageKind::Constant, .bytes = bytes, .constant = std::move(packed)},
                     DType::UInt8, {bytes});
}

SymbolicView Builder::derived(std::string_view name, const SymbolicView& view,
                              const std::function<SymbolicView()>& add_kernels) {
  Fingerprint key = view.offset.fingerprint().with(name).with(int64_t{view.storage});
  for (const Sizes* sizes : {&view.shape, &view.strides}) {
    for (const Size& size : *sizes) key = key.with(size.fingerprint());
  }
  const auto [entry, is_new] = derived_.try_emplace(under_conditions(key));
  if (is_new) entry->second = add_kernels();
  return entry->second;
}

SymbolicView Builder::add_storage(SymbolicStorage storage, DType dtype, const Sizes& shape) {
  lowered_.storages.push_back(std::move(storage));
  // `packed_strides` would compare the sizes, and a decision has no hint to compare.
  Sizes strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return {static_cast<StorageId>(lowered_.storages.size() - 1), dtype, shape, strides};
}

SymbolicView Builder::scratch(DType dtype, const Sizes& shape) {
  return add_storage({StorageKind::Arena, element_count(shape) * item_size(dtype)}, dtype, shape);
}

SymbolicView Builder::as_rows(const SymbolicView& view, size_t axes, int64_t multiple) {
  const size_t split = view.shape.size() - axes;
  Sizes shape = {1, 1};
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    shape[axis < split ? 0 : 1] *= view.shape[axis];
  }
  const bool is_packed_here = is_weights(view);
  if ((!is_packed_here || divides(multiple, shape[1])) && divides(multiple, view.offset) &&
      is_always_packed(view)) {
    return {view.storage, view.dtype, shape, packed_strides(shape), view.offset};
  }
  if (!is_packed_here) {
    const SymbolicView copy = scratch(view.dtype, view.shape);
    lower_elementwise(
        *this, {.formula = {{Term::Kind::Load, view.dtype}}, .loads = {view}, .output = copy});
    return {copy.storage, view.dtype, shape, packed_strides(shape)};
  }
  const int64_t pitch = round_up(shape[1].fixed(), multiple);
  const ConstantPtr packed = pitched_rows(lowered_.storages[view.storage].constant,
                                          fixed_view(view).value(), split, pitch);
  SymbolicView rows =
      add_storage({.kind = StorageKind::Constant, .bytes = packed->size(), .constant = packed},
                  view.dtype, shape);
  rows.strides[0] = pitch;
  return rows;
}

Kernel Builder::kernel(std::string variant, DType input, int64_t threads) const {
  Kernel kernel{.variant = std::move(variant)};
  kernel.shader.alias("Input", element_type(input, capabilities_));
  kernel.shader.import(math_module(input));
  kernel.shader.set("THREADS", threads);
  return kernel;
}

Kernel Builder::kernel_over(std::string variant, DType input, const Size& count) const {
  // Small groups spread a small kernel over more cores.
  int64_t threads = kThreads / 2;
  if (count.is_fixed())
    threads = count.fixed() < capabilities_.cores * kThreads * 2 ? 64 : kThreads;
  Kernel result = kernel(std::move(variant), input, threads);
  result.count = count;
  result.groups = ceil_div(count, threads);
  return result;
}

void Builder::use_subgroups(Kernel& kernel) const {
  kernel.shader.define("HAS_SUBGROUPS", capabilities_.subgroup > 1);
  kernel.shader.define("SUBGROUP", capabilities_.subgroup);
  kernel.shader.require_subgroup(capabilities_.subgroup);
}

void Builder::add_with_formula(const SymbolicStep& step, Kernel kernel, int64_t lanes,
                               Positions positions) {
  add_formula(kernel.shader, step, lanes, positions, capabilities_);
  add(step, std::move(kernel));
}

void Builder::add(SymbolicStep step, Kernel kernel) {
  const SymbolicStep& original = source_.steps[origin_];
  kernel.conditions = conditions_;
  kernel.origin = origin_;
  if (kernel.name.empty()) {
    kernel.name = step_name(original);
    if (step.op == original.op) kernel.flops = step_flops(original);
    step.sources = original.sources;
  }
  kernel.bytes = step_bytes(step);
  kernel.step = std::move(step);
  lowered_.kernels.push_back(std::move(kernel));
}

int64_t upper_bound(const Size& count) {
  return static_cast<int64_t>(std::min<double>(count.bounds().high, kMostElements));
}

DType accumulator_type(DType dtype) {
  if (item_size(dtype) >= 4 || dtype == DType::Bool) return dtype;
  if (is_float(dtype)) return DType::Float32;
  return is_signed_integer(dtype) ? DType::Int32 : DType::UInt32;
}

bool is_aligned(const SymbolicView& view, int64_t width) {
  for (size_t axis = 0; axis + 1 < view.shape.size(); ++axis) {
    if (!identical(view.shape[axis], 1) && !divides(width, view.strides[axis])) return false;
  }
  return identical(view.strides.back(), 1) && divides(width, view.shape.back()) &&
         divides(width, view.offset);
}

bool is_always_packed(const SymbolicView& view) {
  Size stride = 1;
  for (size_t axis = view.shape.size(); axis-- > 0;) {
    if (!identical(view.shape[axis], 1) && !identical(view.strides[axis], stride)) return false;
    stride *= view.shape[axis];
  }
  return true;
}

int64_t ceil_power_of_two(int64_t value) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(value)));
}

}  // namespace dmlx::vulkan
