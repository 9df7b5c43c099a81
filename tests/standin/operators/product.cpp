// GEMM, and the matrix product that convolution shares with it.
#include <algorithm>

#include "operators/operator.h"

namespace standin {
namespace {

// Applies the transform to the operand just added, by exchanging its last two axes.
Tensor transformed_input(Builder& op, const DML_TENSOR_DESC* desc, Types types,
                         DML_MATRIX_TRANSFORM transform) {
  const size_t rank = op.input(desc, types).rank();
  require(rank >= 2 && rank <= 4, 18, "an operand has rank ", rank);
  Tensor& tensor = *op.result.inputs.back();
  if (transform == DML_MATRIX_TRANSFORM_TRANSPOSE) {
    std::swap(tensor.sizes[rank - 2], tensor.sizes[rank - 1]);
    std::swap(tensor.strides[rank - 2], tensor.strides[rank - 1]);
  }
  return tensor;
}

}  // namespace

std::vector<float> multiply(const std::vector<float>& a, const std::vector<float>& b, uint64_t k) {
  const uint64_t m = a.size() / k;
  const uint64_t n = b.size() / k;
  // Partial sums over a few rows of b stay in cache, and keep the rounding error of long sums low.
  constexpr uint64_t kRows = 64;
  std::vector<float> c(m * n);
  std::vector<float> partial(n);
  for (uint64_t first = 0; first < k; first += kRows) {
    for (uint64_t i = 0; i < m; ++i) {
      std::ranges::fill(partial, 0.0F);
      for (uint64_t p = first; p < std::min(k, first + kRows); ++p) {
        const float factor = a[i * k + p];
        for (uint64_t j = 0; j < n; ++j) partial[j] += factor * b[p * n + j];
      }
      for (uint64_t j = 0; j < n; ++j) c[i * n + j] += partial[j];
    }
  }
  return c;
}

Kernel product_kernel(Builder& op) {
  if (op.type != DML_OPERATOR_GEMM) return {};
  const auto& desc = op.fields<DML_GEMM_OPERATOR_DESC>();
  const Tensor a = transformed_input(op, desc.ATensor, kFloat, desc.TransA);
  const Tensor b = transformed_input(op, desc.BTensor, only(a.type), desc.TransB);
  const uint64_t m = a.sizes[a.rank() - 2];
  const uint64_t k = a.sizes.back();
  const uint64_t n = b.sizes.back();
  Sizes sizes = a.sizes;
  sizes.back() = n;
  sizes[a.rank() - 2] = k;
  require(b.sizes == sizes, 80, "cannot multiply ", a.sizes, " by ", b.sizes);
  sizes[a.rank() - 2] = m;
  const auto c = op.optional_input(desc.CTensor, only(a.type));
  require(!c || c->sizes == sizes, 80, "C does not have the output's sizes ", sizes);
  op.output(desc.OutputTensor, only(a.type), sizes);
  const Activation after = fused_activation(op, desc.FusedActivation);
  return [=, alpha = double{desc.Alpha}, beta = double{desc.Beta}](const Views& in,
                                                                   const Views& out) {
    for (uint64_t batch = 0, i = 0; i < out[0].count; ++batch) {
      for (float sum :
           multiply(in[0].floats(batch * m * k, m * k), in[1].floats(batch * k * n, k * n), k)) {
        out[0].set_real(i, after(alpha * sum + (in[2] ? beta * in[2].real(i) : 0)));
        ++i;
      }
    }
  };
}

}  // namespace standin
