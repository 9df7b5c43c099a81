// Folds a bias or an activation into the operator before it (rules 91 and 92). The unfused operator
// is left behind, and goes with the dead ones.
#include <algorithm>

#include "backends/directml/lowering/operators.h"

namespace dmlx::directml {
namespace {

constexpr size_t kAddendSlot = 2;  // GEMM's C, and CONVOLUTION's bias
constexpr int kMostSteps = 4;      // back from a value to a RELU

// A copy of the float operator that made `x`, if it has no activation yet.
std::optional<Operator> open_producer(const Value& x) {
  const Operator* op = x.network->producer(x);
  if (op == nullptr || op->activation || !is_float(x.dtype) || op->outputs[0].dtype != x.dtype) {
    return std::nullopt;
  }
  return *op;
}

bool is_product(const Operator& op) {
  return op.operation.type == DML_OPERATOR_GEMM || op.operation.type == DML_OPERATOR_CONVOLUTION;
}

// A layer's product, or its sum with a residual.
bool ends_layer(const Operator& op) {
  return is_product(op) || std::ranges::any_of(op.inputs, [](const std::optional<Value>& input) {
           const Operator* before = input ? input->network->producer(*input) : nullptr;
           if (before != nullptr && before->operation.type == DML_OPERATOR_CAST) {
             before = input->network->producer(*before->inputs[0]);
           }
           return before != nullptr && is_product(*before);
         });
}

bool is_rectified(const Value& x, int reach) {
  const Operator* op = x.network->producer(x);
  if (op == nullptr || reach == 0) return false;
  if (op->activation) return op->activation->type == DML_OPERATOR_ACTIVATION_RELU;
  const DML_OPERATOR_TYPE type = op->operation.type;
  const bool passes_on =
      type == DML_OPERATOR_CAST || type == DML_OPERATOR_JOIN || type == DML_OPERATOR_MAX_POOLING2;
  return passes_on && std::ranges::all_of(op->inputs, [&](const std::optional<Value>& input) {
           return input && is_rectified(*input, reach - 1);
         });
}

Value redo(Operator op, const Value& x) {
  const ResultDesc result = {x.dtype, op.outputs[0].shape};
  return reshape(x.network->add(std::move(op), {result}), x.shape);
}

// [1, C, 1, 1], if `addend` has one value for each channel (rule 81).
std::optional<Value> as_bias(Value addend) {
  for (const size_t axis : {0, 2, 3}) {
    if (addend.shape[axis] > 1 && addend.strides[axis] != 0) return std::nullopt;
    addend.shape[axis] = 1;
  }
  return is_packed(addend.shape, addend.strides) ? std::optional(addend) : std::nullopt;
}

}  // namespace

std::optional<Value> fuse_addend(const Value& x, const Value& addend) {
  std::optional<Operator> op = open_producer(x);
  if (!op || !is_product(*op) || op->inputs[kAddendSlot]) return std::nullopt;
  const Shape& shape = op->outputs[0].shape;
  if (!reshape_strides(addend.shape, addend.strides, shape)) return std::nullopt;
  const Value view = reshape(addend, shape);
  op->inputs[kAddendSlot] = op->operation.type == DML_OPERATOR_GEMM ? view : as_bias(view);
  if (!op->inputs[kAddendSlot]) return std::nullopt;
  return redo(std::move(*op), x);
}

std::optional<Value> fuse_activation(const Value& x, const Operation& activation) {
  std::optional<Operator> op = open_producer(x);
  if (!op) return std::nullopt;
  if (op->operation.type == DML_OPERATOR_ELEMENT_WISE_ADD) {
    op->operation = DMLX_ELEMENTWISE(ELEMENT_WISE_ADD1);
  } else if (!is_product(*op)) {
    return std::nullopt;
  }
  const bool wants_relu = activation.type == relu().type && ends_layer(*op);  // rule 101
  op->activation = wants_relu ? DMLX_ELEMENTWISE(ACTIVATION_RELU) : activation;
  return redo(std::move(*op), x);
}

bool is_rectified(const Value& x) { return is_rectified(x, kMostSteps); }

}  // namespace dmlx::directml
