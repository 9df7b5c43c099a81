#include "backends/vulkan/lowering/builder.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace dmlx::vulkan {
namespace {

// The offset of each element of the axes from `first` to before `last`, in row-major order.
std::vector<int64_t> offsets_over(const View& view, size_t first, size_t last) {
  std::vector<int64_t> offsets = {0};
  for (size_t axis = first; axis < last; ++axis) {
    std::vector<int64_t> finer;
    finer.reserve(offsets.size() * view.shape[axis]);
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < view.shape[axis]; ++i)
        finer.push_back(offset + i * view.strides[axis]);
    }
    offsets = std::move(finer);
  }
  return offsets;
}

// Several rows at a time, so that a transposed source is read in whole cache lines.
template <class Item>
void copy_rows(std::byte* destination, const std::byte* source, const std::vector<int64_t>& rows,
               const std::vector<int64_t>& columns, int64_t pitch) {
  constexpr int64_t kBlock = 16;
  auto* to = reinterpret_cast<Item*>(destination);
  const auto* from = reinterpret_cast<const Item*>(source);
  for (int64_t first = 0; first < std::ssize(rows); first += kBlock) {
    const int64_t end = std::min<int64_t>(first + kBlock, std::ssize(rows));
    for (int64_t column = 0; column < std::ssize(columns); ++column) {
      for (int64_t row = first; row < end; ++row) {
        to[row * pitch + column] = from[rows[row] + columns[column]];
      }
    }
  }
}

ConstBytes pack_rows(const Constant& constant, const View& view, int64_t length, int64_t pitch) {
  size_t split = view.shape.size();
  for (int64_t covered = 1; covered < length;) covered *= view.shape[--split];
  const auto rows = offsets_over(view, 0, split);
  const auto columns = offsets_over(view, split, view.shape.size());
  const int64_t item = item_size(view.dtype);
  const int64_t bytes = std::ssize(rows) * pitch * item;
  Bytes packed = allocate_bytes(bytes);
  if (pitch != length) std::memset(packed.get(), 0, bytes);
  const auto copy = item == 1   ? copy_rows<uint8_t>
                    : item == 2 ? copy_rows<uint16_t>
                    : item == 4 ? copy_rows<uint32_t>
                                : copy_rows<uint64_t>;
  copy(packed.get(), constant.load().get() + view.offset * item, rows, columns, pitch);
  return packed;
}

}  // namespace

Builder::Builder(const Plan& source, const Capabilities& capabilities, const Chooser& choose)
    : source_(source), capabilities_(capabilities), choose_(choose) {
  lowered_.plan.storages = source.storages;
}

size_t Builder::choose(size_t count) const {
  return count > 1 ? choose_(source_, source_.steps[origin_], count) : 0;
}

bool Builder::is_constant(const View& view) const {
  return lowered_.plan.storages[view.storage].kind == Storage::Kind::Constant;
}

View Builder::add_storage(Storage storage, DType dtype, const Shape& shape) {
  lowered_.plan.storages.push_back(std::move(storage));
  const auto id = static_cast<StorageId>(lowered_.plan.storages.size() - 1);
  return {id, dtype, shape, packed_strides(shape)};
}

View Builder::scratch(DType dtype, const Shape& shape) {
  return add_storage({Storage::Kind::Arena, element_count(shape) * item_size(dtype)}, dtype, shape);
}

View Builder::as_rows(const View& view, int64_t length, int64_t row_multiple) {
  const Shape shape = {element_count(view.shape) / length, length};
  const int64_t pitch = is_constant(view) ? round_up(length, row_multiple) : length;
  if (pitch == length && view.offset % row_multiple == 0 && is_packed(view.shape, view.strides)) {
    return {view.storage, view.dtype, shape, packed_strides(shape), view.offset};
  }
  if (!is_constant(view)) {
    const View copy = scratch(view.dtype, view.shape);
    lower_elementwise(
        *this, {.formula = {{Term::Kind::Load, view.dtype}}, .loads = {view}, .output = copy});
    return {copy.storage, view.dtype, shape, packed_strides(shape)};
  }
  const int64_t bytes = shape[0] * pitch * item_size(view.dtype);
  const Fingerprint key = view_fingerprint(lowered_.plan, view).with(length).with(pitch);
  auto load = [whole = lowered_.plan.storages[view.storage].constant, view, length, pitch] {
    return pack_rows(*whole, view, length, pitch);
  };
  View rows = add_storage({.kind = Storage::Kind::Constant,
                           .bytes = bytes,
                           .constant = std::make_shared<Constant>(bytes, key, std::move(load))},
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

Kernel Builder::kernel_over(std::string variant, DType input, int64_t count) const {
  // Small groups spread a small kernel over more cores.
  const int64_t threads = count < capabilities_.cores * kThreads * 2 ? 64 : kThreads;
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

void Builder::add_with_formula(const Step& step, Kernel kernel, int64_t lanes,
                               Positions positions) {
  add_formula(kernel.shader, step, lanes, positions, capabilities_);
  add(step, std::move(kernel));
}

void Builder::add(Step step, Kernel kernel) {
  const Step& original = source_.steps[origin_];
  kernel.origin = origin_;
  kernel.name = step_name(original);
  // The arithmetic is booked to the first kernel that does the step's own operator.
  if (step.op == original.op && counted_ != origin_) {
    kernel.flops = step_flops(original);
    counted_ = origin_;
  }
  step.sources = original.sources;
  step.tag = static_cast<int32_t>(lowered_.kernels.size());
  lowered_.kernels.push_back(std::move(kernel));
  lowered_.plan.steps.push_back(std::move(step));
}

DType accumulator_type(DType dtype) {
  if (item_size(dtype) >= 4 || dtype == DType::Bool) return dtype;
  if (is_float(dtype)) return DType::Float32;
  return is_signed_integer(dtype) ? DType::Int32 : DType::UInt32;
}

bool is_aligned(const View& view, int64_t width) {
  for (size_t axis = 0; axis + 1 < view.shape.size(); ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] % width != 0) return false;
  }
  return view.strides.back() == 1 && view.shape.back() % width == 0 && view.offset % width == 0;
}

int64_t ceil_power_of_two(int64_t value) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(value)));
}

}  // namespace dmlx::vulkan
