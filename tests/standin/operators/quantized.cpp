// Linear quantisation, and the product of integers (rules 105 to 107).
#include <algorithm>
#include <cmath>

#include "operators/operator.h"

namespace standin {
namespace {

constexpr Types kFloat32 = only(DML_TENSOR_DATA_TYPE_FLOAT32);

Tensor input_like(Builder& op, const DML_TENSOR_DESC* desc, Types types, const Sizes& sizes) {
  Tensor tensor = op.input(desc, types);
  require(tensor.sizes == sizes, 79, "sizes ", tensor.sizes, " and ", sizes, " differ");
  return tensor;
}

Kernel quantize_linear(Builder& op) {
  const auto& desc = op.fields<DML_ELEMENT_WISE_QUANTIZE_LINEAR_OPERATOR_DESC>();
  const Sizes sizes = op.input(desc.InputTensor, kFloat32).sizes;
  input_like(op, desc.ScaleTensor, kFloat32, sizes);
  const Type type = input_like(op, desc.ZeroPointTensor, kBytes, sizes).type;
  op.output(desc.OutputTensor, only(type), sizes);
  const double lowest = is_in(type, kSigned) ? -128 : 0;
  return [=](const Views& in, const Views& out) {
    for (uint64_t i = 0; i < out[0].count; ++i) {
      // Ties go away from zero, which the reference allows and ONNX does not.
      const double level = std::round(in[0].real(i) / in[1].real(i)) + in[2].real(i);
      const double bounded = std::isnan(level) ? 77 : std::clamp(level, lowest, lowest + 255);
      out[0].set(i, static_cast<Bits>(static_cast<int64_t>(bounded)));
    }
  };
}

Kernel dequantize_linear(Builder& op) {
  const auto& desc = op.fields<DML_ELEMENT_WISE_DEQUANTIZE_LINEAR_OPERATOR_DESC>();
  const Tensor x = op.input(desc.InputTensor, kInt8And16 | kInt32);
  input_like(op, desc.ScaleTensor, kFloat32, x.sizes);
  input_like(op, desc.ZeroPointTensor, only(x.type), x.sizes);
  op.output(desc.OutputTensor, kFloat32, x.sizes);
  return [](const Views& in, const Views& out) {
    for (uint64_t i = 0; i < out[0].count; ++i) {
      out[0].set_real(i, (in[0].real(i) - in[2].real(i)) * in[1].real(i));
    }
  };
}

// An input of 8- or 4-bit levels. The latter are bound as the bytes that hold them.
struct Levels {
  Levels(Builder& op, const DML_TENSOR_DESC* desc) {
    require(desc != nullptr && desc->Desc != nullptr, kReference, "a required tensor is null");
    auto buffer = *static_cast<const DML_BUFFER_TENSOR_DESC*>(desc->Desc);
    type = buffer.DataType;
    sizes = read_array(buffer.Sizes, buffer.DimensionCount);
    const auto bytes = static_cast<UINT>((product(sizes) + 1) / 2);
    if (is_in(type, kNibbles)) {
      require(buffer.Strides == nullptr, 107, "4-bit levels have strides");
      buffer.DataType = DML_TENSOR_DATA_TYPE_UINT8;
      buffer.DimensionCount = 1;
      buffer.Sizes = &bytes;
    }
    const DML_TENSOR_DESC bound = {desc->Type, &buffer};
    op.input(&bound, kBytes);
  }

  double at(const View& view, uint64_t i) const {
    if (!is_in(type, kNibbles)) return view.real(i);
    const auto nibble = static_cast<double>(view[i / 2] >> (i % 2 * 4) & 15);
    return type == DML_TENSOR_DATA_TYPE_INT4 && nibble >= 8 ? nibble - 16 : nibble;
  }

  Type type;
  Sizes sizes;
};

Kernel dequantize_blocks(Builder& op) {
  op.needs(DML_FEATURE_LEVEL_6_3);
  const auto& desc = op.fields<DML_DEQUANTIZE_OPERATOR_DESC>();
  require(desc.QuantizationType == DML_QUANTIZATION_TYPE_SCALE_ZERO_POINT &&
              desc.QuantizationTensorCount == 2 && desc.QuantizationTensors != nullptr,
          107, "it needs scales and zero points");
  const Levels x(op, desc.InputTensor);
  const Tensor scales = op.input(desc.QuantizationTensors, kFloat);
  const Levels zeros(op, desc.QuantizationTensors + 1);
  Sizes grid = x.sizes;
  grid.back() = scales.sizes.back();
  require(scales.sizes == grid && zeros.sizes == grid && zeros.type == x.type &&
              x.sizes.back() % grid.back() == 0,
          107, "scales ", scales.sizes, " and zero points ", zeros.sizes,
          " are not those of whole blocks along the last axis of ", x.sizes);
  op.output(desc.OutputTensor, only(scales.type), x.sizes);
  return [=, block = x.sizes.back() / grid.back()](const Views& in, const Views& out) {
    for (uint64_t i = 0; i < out[0].count; ++i) {
      out[0].set_real(i, (x.at(in[0], i) - zeros.at(in[2], i / block)) * in[1].real(i / block));
    }
  };
}

Kernel integer_product(Builder& op) {
  const auto& desc = op.fields<DML_MATRIX_MULTIPLY_INTEGER_OPERATOR_DESC>();
  const Tensor a = op.input(desc.ATensor, kBytes);
  require(a.rank() == 4, 105, "A has rank ", a.rank());
  const uint64_t m = a.sizes[2];
  const uint64_t k = a.sizes[3];
  zero_point_input(op, desc.AZeroPointTensor, a.type, {1, 1, m, 1});
  const Tensor b = op.input(desc.BTensor, kBytes);
  const uint64_t n = b.sizes.back();
  require(b.sizes == Sizes{a.sizes[0], a.sizes[1], k, n}, 105, "cannot multiply ", a.sizes, " by ",
          b.sizes);
  zero_point_input(op, desc.BZeroPointTensor, b.type, {1, 1, 1, n});
  op.output(desc.OutputTensor, only(DML_TENSOR_DATA_TYPE_INT32), {a.sizes[0], a.sizes[1], m, n});
  return [=](const Views& in, const Views& out) {
    const std::vector<int32_t> left = centred(in[0], in[1], k);
    const std::vector<int32_t> right = centred(in[2], in[3], 1);
    for (uint64_t batch = 0, i = 0; i < out[0].count; ++batch) {
      for (uint32_t sum : multiply_integers(std::span(left).subspan(batch * m * k, m * k),
                                            std::span(right).subspan(batch * k * n, k * n), k)) {
        out[0].set(i++, sum);
      }
    }
  };
}

}  // namespace

void zero_point_input(Builder& op, const DML_TENSOR_DESC* desc, Type type, const Sizes& per_slice) {
  const auto zeros = op.optional_input(desc, only(type));
  require(!zeros || zeros->sizes == Sizes(4, 1) || zeros->sizes == per_slice, 105,
          "zero points are neither one nor ", per_slice);
}

std::vector<int32_t> centred(const View& levels, const View& zeros, uint64_t run) {
  std::vector<int32_t> values(levels.count);
  for (uint64_t i = 0; i < levels.count; ++i) {
    const Wide zero = zeros ? zeros.integer(i / run % zeros.count) : 0;
    values[i] = static_cast<int32_t>(levels.integer(i) - zero);
  }
  return values;
}

std::vector<uint32_t> multiply_integers(std::span<const int32_t> a, std::span<const int32_t> b,
                                        uint64_t k) {
  const uint64_t n = b.size() / k;
  std::vector<uint32_t> c(a.size() / k * n);
  for (uint64_t i = 0; i < a.size(); ++i) {
    uint32_t* row = &c[i / k * n];
    const int32_t* factors = &b[i % k * n];
    for (uint64_t j = 0; j < n; ++j) row[j] += static_cast<uint32_t>(a[i] * factors[j]);
  }
  return c;
}

Kernel quantized_kernel(Builder& op) {
  switch (op.type) {
    case DML_OPERATOR_ELEMENT_WISE_QUANTIZE_LINEAR:
      return quantize_linear(op);
    case DML_OPERATOR_ELEMENT_WISE_DEQUANTIZE_LINEAR:
      return dequantize_linear(op);
    case DML_OPERATOR_DEQUANTIZE:
      return dequantize_blocks(op);
    case DML_OPERATOR_MATRIX_MULTIPLY_INTEGER:
      return integer_product(op);
    default:
      return {};
  }
}

}  // namespace standin
