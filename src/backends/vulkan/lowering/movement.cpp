// Element-wise steps, gathers, resampling and scatters.
#include "backends/vulkan/lowering/builder.h"
#include "backends/vulkan/lowering/formula.h"

namespace dmlx::vulkan {
namespace {

// Data that only moves does so as bits, which keeps NaN payloads and denormals, and shares shaders.
DType bits_type(DType dtype) {
  if (dtype == DType::Bool) return dtype;
  const int64_t size = item_size(dtype);
  if (size <= 2) return size == 1 ? DType::UInt8 : DType::UInt16;
  return size == 4 ? DType::UInt32 : DType::UInt64;
}

void add_indexing(Builder& builder, Kernel& kernel, const SymbolicView& indices,
                  const SymbolicView& whole) {
  const Extent extent(whole.shape);
  kernel.shader.alias("Index", element_type(indices.dtype, builder.capabilities()));
  kernel.shader.set(
      {{"LENGTH", extent.length}, {"INNER", extent.inner}, {"TAKEN", indices.shape.back()}});
}

}  // namespace

void lower_elementwise(Builder& builder, SymbolicStep step) {
  if (step.formula.size() == 1) {
    step.output.dtype = step.formula[0].dtype = bits_type(step.output.dtype);
    for (SymbolicView& load : step.loads) load.dtype = step.output.dtype;
  }
  const int64_t lanes = lanes_for(step.output.shape.back());
  const Size runs = element_count(step.output.shape) / lanes;
  Kernel kernel = builder.kernel_over("elementwise", DType::Float32, runs);
  if (builder.is_one_of_many_parts(step.output)) kernel.shader.share_pipeline();
  kernel.shader.add_files({"elementwise"});
  builder.add_with_formula(step, std::move(kernel), lanes);
}

void lower_gather(Builder& builder, SymbolicStep step) {
  const SymbolicView& x = step.operands[0];
  step.output.dtype = bits_type(x.dtype);
  const int64_t lanes = is_aligned(x, 4) ? 4 : 1;
  const Size runs = element_count(step.output.shape) / lanes;
  Kernel kernel = builder.kernel_over("gather", step.output.dtype, runs);
  add_indexing(builder, kernel, step.operands[1], x);
  kernel.shader.add_files({"gather"});
  builder.add_with_formula(step, std::move(kernel), lanes);
}

void lower_resample(Builder& builder, const SymbolicStep& step) {
  const SymbolicView& x = step.operands[0];
  const int64_t lanes = is_aligned(x, 4) ? 4 : 1;
  Kernel kernel =
      builder.kernel_over("resample", x.dtype, element_count(step.output.shape) / lanes);
  add_indexing(builder, kernel, step.operands[1], x);
  kernel.shader.set("TAPS", step.operands[1].shape[0].fixed());
  kernel.shader.add_files({"resample"});
  builder.add_with_formula(step, std::move(kernel), lanes);
}

void lower_scatter(Builder& builder, SymbolicStep step) {
  const SymbolicView& updates = step.operands[1];
  const std::optional<Op> combine = step.attributes.combine;
  const DType dtype = combine ? updates.dtype : bits_type(updates.dtype);
  Kernel kernel = builder.kernel_over("scatter", dtype, element_count(updates.shape));
  add_indexing(builder, kernel, step.operands[0], step.output);
  if (combine) {
    kernel.shader.define("MERGE", function_name(*combine));
    kernel.shader.alias("Word", item_size(dtype) == 8 ? "UInt64" : "UInt32");
  }
  kernel.shader.add_files({"scatter"});
  builder.add(std::move(step), std::move(kernel));
}

}  // namespace dmlx::vulkan
