#include "operators/operator.h"

#include "operator_names.h"

namespace standin {
namespace {

// The rule that says why an operator does not take this type.
int rule_against(Type type, Types accepted) {
  if (is_in(type, kDouble)) return 75;
  if ((accepted & ~kFloat) == 0) return 77;
  if (is_in(type, kInt64)) return 74;
  return is_in(type, kInt8And16) ? 76 : 79;
}

}  // namespace

Tensor Builder::typed(const DML_TENSOR_DESC* desc, Types types) const {
  require(desc != nullptr, kReference, "a required tensor is null");
  Tensor tensor(*desc);
  require(is_in(tensor.type, types), rule_against(tensor.type, types), "tensor ",
          result.inputs.size() + result.outputs.size(), " cannot be ", name_of(tensor.type),
          " here, at feature level ", level >> 12, "_", (level >> 8) & 15);
  return tensor;
}

Tensor Builder::input(const DML_TENSOR_DESC* desc, Types types) {
  return *result.inputs.emplace_back(typed(desc, types));
}

std::optional<Tensor> Builder::optional_input(const DML_TENSOR_DESC* desc, Types types) {
  if (desc != nullptr) return input(desc, types);
  return result.inputs.emplace_back();
}

Tensor Builder::output(const DML_TENSOR_DESC* desc, Types types, const Sizes& sizes) {
  Tensor tensor = typed(desc, types);
  require(tensor.sizes == sizes, kReference, "the output is ", tensor.sizes, ", not ", sizes);
  require(!tensor.owned, 33, "an output is OWNED_BY_DML");
  require(!tensor.overlaps_itself(), 24, "output strides ", tensor.strides, " overlap");
  return result.outputs.emplace_back(tensor);
}

void Builder::needs(DML_FEATURE_LEVEL first) const {
  require(level >= first, 15, "the device's feature level is too low for this operator");
}

Sizes declared_sizes(const DML_TENSOR_DESC* desc) {
  require(desc != nullptr, kReference, "a required tensor is null");
  return Tensor(*desc).sizes;
}

Sizes read_array(const UINT* values, size_t count) {
  require(values != nullptr, kReference, "a required array is null");
  return {values, values + count};
}

Operator make_operator(const DML_OPERATOR_DESC& desc, DML_FEATURE_LEVEL level) {
  require(desc.Type < std::size(kOperatorNames) && desc.Desc != nullptr, kReference,
          "operator type ", desc.Type, " is unknown, or has no description");
  Builder op(desc, level);
  op.result.name = kOperatorNames[desc.Type];
  try {
    for (auto family : {elementwise_kernel, movement_kernel, reduction_kernel, product_kernel,
                        quantized_kernel, window_kernel}) {
      op.result.kernel = family(op);
      if (op.result.kernel) return std::move(op.result);
    }
    fail(kReference, "the stand-in lacks this operator");
  } catch (const Breach& breach) {
    fail(breach.rule, op.result.name, ": ", breach.what());
  }
}

}  // namespace standin
