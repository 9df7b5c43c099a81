// Matrix products: GEMM for floats, and products summed for the integers that it lacks (rule 77).
#include <algorithm>

#include "backends/directml/lowering/operators.h"

namespace dmlx::directml {
namespace {

constexpr int64_t kMostProductsAtOnce = int64_t{1} << 24;

// As [outer batch, last batch, rows, columns] (rules 18 and 80).
Value as_batches(const Value& x) {
  const size_t rank = x.shape.size();
  Shape shape = {1, rank > 2 ? x.shape[rank - 3] : 1, x.shape[rank - 2], x.shape[rank - 1]};
  shape[0] = element_count(x.shape) / element_count(shape);
  return reshape(x, shape);
}

// Whether elements lie apart with nothing in between that the view shows.
bool has_gaps(const Value& x) {
  int64_t span = 1;
  int64_t count = 1;
  for (size_t i = 0; i < x.shape.size(); ++i) {
    span += (x.shape[i] - 1) * x.strides[i];
    if (x.strides[i] != 0) count *= x.shape[i];
  }
  return span > count;
}

// Drivers' kernels recognise a transposed matrix by the flag, and not by its strides.
std::pair<Value, DML_MATRIX_TRANSFORM> gemm_operand(const Value& x) {
  if (has_gaps(x)) return {copy(x), DML_MATRIX_TRANSFORM_NONE};  // rule 93
  if (x.strides[2] == 1 && x.strides[3] > 1 && x.shape[2] > 1 && x.shape[3] > 1) {
    return {transpose(x, {0, 1, 3, 2}), DML_MATRIX_TRANSFORM_TRANSPOSE};
  }
  return {x, DML_MATRIX_TRANSFORM_NONE};
}

Value gemm(const Value& a, const Value& b) {
  const auto left = gemm_operand(a);
  const auto right = gemm_operand(b);
  const auto describe = [turn_a = left.second, turn_b = right.second](const Tensors& t) {
    const float beta = t.in[2] != nullptr ? 1 : 0;
    return DML_GEMM_OPERATOR_DESC{t.in[0], t.in[1],     t.in[2], t.out[0],    turn_a,
                                  turn_b,  /*Alpha=*/1, beta,    t.activation};
  };
  const Shape shape = with_size(a.shape, 3, b.shape[3]);
  Operator op = {{DMLX_OPERATOR(GEMM), describe}, {left.first, right.first, std::nullopt}};
  op.flops = 2 * element_count(shape) * a.shape[3];
  return a.network->add(std::move(op), {{a.dtype, shape}});
}

// Through [batch, batch, M, K, N], a part of K at a time.
Value sum_of_products(const Value& a, const Value& b) {
  const int64_t depth = a.shape[3];
  const Shape shape = with_size(a.shape, 3, b.shape[3]);
  const int64_t room =
      std::min(kMostProductsAtOnce, a.capabilities().max_buffer_bytes / item_size(a.dtype));
  const int64_t chunk = std::max<int64_t>(room / element_count(shape), 1);
  const auto partial = [&](int64_t start) {
    const int64_t size = std::min(chunk, depth - start);
    const Shape products = {shape[0], shape[1], shape[2], size, shape[3]};
    const Value left = reshape(slice_axis(a, 3, start, size), with_size(products, 4, 1));
    const Value right = reshape(slice_axis(b, 2, start, size), with_size(products, 2, 1));
    return reduce(Op::ReduceSum, broadcast(left, products) * broadcast(right, products), {3});
  };
  Value sum = partial(0);
  for (int64_t start = chunk; start < depth; start += chunk) sum = sum + partial(start);
  return sum;
}

// The one matrix that `x` shows, if its batch axes only repeat it.
std::optional<Value> repeated_matrix(Value x) {
  for (size_t axis = 0; axis + 2 < x.shape.size(); ++axis) {
    if (x.shape[axis] > 1 && x.strides[axis] != 0) return std::nullopt;
  }
  x.shape.erase(x.shape.begin(), x.shape.end() - 2);
  x.strides.erase(x.strides.begin(), x.strides.end() - 2);
  return x;
}

Value batched_product(const Value& a, const Value& b) {
  const Value product = is_float(a.dtype)
                            ? gemm(as_batches(native(a)), as_batches(native(b)))
                            : sum_of_products(as_batches(widen(a)), as_batches(widen(b)));
  return convert(product, a.dtype);
}

}  // namespace

Value matmul(const Value& a, const Value& b) {
  const Shape shape = with_size(a.shape, std::ssize(a.shape) - 1, b.shape.back());
  // Repeats count towards an operand's limit (rule 21). Past it, the batch becomes more rows.
  if (const auto matrix = repeated_matrix(b); matrix && element_count(b.shape) > UINT32_MAX) {
    const int64_t depth = a.shape.back();
    const Value rows = reshape(a, {element_count(a.shape) / depth, depth});
    return reshape(batched_product(rows, *matrix), shape);
  }
  return reshape(batched_product(a, b), shape);
}

}  // namespace dmlx::directml
