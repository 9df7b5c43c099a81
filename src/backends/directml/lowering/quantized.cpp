// DirectML's operators for quantised values (rules 105 to 107).
#include <algorithm>
#include <cmath>
#include <cstring>

#include "backends/directml/lowering/operators.h"

namespace dmlx::directml {
namespace {

double lowest_level(DType dtype) { return dtype == DType::Int8 ? -128 : 0; }

bool is_level(double value, double lowest, int bits) {
  return value == std::floor(value) && value >= lowest && value < lowest + (1 << bits);
}

template <class Desc>
Description describe_linear(const Tensors& t) {
  return Desc{t.in[0], t.in[1], t.in[2], t.out[0]};
}

Value dequantize(const Value& levels, const Value& scales, const Value& zeros) {
  return map({DMLX_OPERATOR(ELEMENT_WISE_DEQUANTIZE_LINEAR),
              describe_linear<DML_ELEMENT_WISE_DEQUANTIZE_LINEAR_OPERATOR_DESC>},
             {levels, scales, zeros}, DType::Float32);
}

// Reads a chain of element-wise nodes, from its last back.
struct Chain {
  // Steps over `op` with a single constant, and gives that.
  std::optional<double> peel(Op op) {
    const Node& node = graph[id];
    const auto number = node.op == op ? uniform_value(graph, node.operands[1]) : std::nullopt;
    if (number) id = node.operands[0];
    return number;
  }

  const Graph& graph;
  NodeId id;
};

// The rounding stays an operator of its own, as QUANTIZE_LINEAR does not say where ties go.
std::optional<Value> quantization(const Graph& graph, const Node& cast,
                                  const std::vector<Value>& values) {
  const double lowest = lowest_level(cast.dtype);
  Chain chain = {graph, cast.operands[0]};
  if (chain.peel(Op::Minimum) != lowest + 255 || chain.peel(Op::Maximum) != lowest) return {};
  const double zero = chain.peel(Op::Add).value_or(0);
  const Node& whole = graph[chain.id];
  const auto is_whole = [&](NodeId id) {
    const Node& node = graph[view_source(graph, id)];
    return node.op == Op::Rint || (node.op == Op::Cast && is_byte(graph[node.operands[0]].dtype));
  };
  if (whole.dtype != DType::Float32 || !is_level(zero, lowest, 8) ||
      !(whole.op == Op::Add ? std::ranges::all_of(whole.operands, is_whole) : is_whole(chain.id))) {
    return {};
  }
  const Value& x = values[chain.id];
  return map({DMLX_OPERATOR(ELEMENT_WISE_QUANTIZE_LINEAR),
              describe_linear<DML_ELEMENT_WISE_QUANTIZE_LINEAR_OPERATOR_DESC>},
             {x, number(x, 1), number(reinterpret(x, cast.dtype), zero)});
}

std::optional<Value> dequantization(const Graph& graph, const Node& product,
                                    const std::vector<Value>& values) {
  Chain chain = {graph, product.operands[0]};
  const double zero = chain.peel(Op::Subtract).value_or(0);
  const Node& cast = graph[chain.id];
  if (cast.op != Op::Cast) return {};
  const Value& levels = values[cast.operands[0]];
  if (!is_byte(levels.dtype) || !is_level(zero, lowest_level(levels.dtype), 8)) return {};
  return dequantize(levels, values[product.operands[1]], number(levels, zero));
}

ConstantPtr two_to_a_byte(const ConstantPtr& levels) {
  const int64_t size = (levels->size() + 1) / 2;
  const auto pack = [=]() -> ConstBytes {
    const ConstBytes from = levels->load();
    Bytes to = allocate_bytes(size);
    std::memset(to.get(), 0, size);
    for (int64_t i = 0; i < levels->size(); ++i) {
      to.get()[i / 2] |= (from.get()[i] & std::byte{15}) << (i % 2 * 4);
    }
    return to;
  };
  return std::make_shared<Constant>(size, levels->fingerprint().with("two to a byte"), pack);
}

// A packed matrix of levels as a weight, with `bits` for each.
Value stored(const Value& like, const ConstantPtr& levels, const Shape& shape, int bits) {
  if (bits == 8) return like.network->weight(levels, like.dtype, shape);
  const ConstantPtr packed = two_to_a_byte(levels);
  const SourceId source = like.network->weight(packed, like.dtype, {packed->size()}).source;
  return {like.network, source, like.dtype, shape, packed_strides(shape), /*has_nibbles=*/true};
}

// A matrix of float32 zero points as bytes, if all are levels of that type and width.
ConstantPtr whole_zeros(const Value& zeros, DType dtype, int bits) {
  const ConstantPtr& weight = zeros.network->source(zeros.source).weight;
  if (!weight) return nullptr;
  const ConstBytes bytes = weight->load();
  const auto* numbers = reinterpret_cast<const float*>(bytes.get());
  const double lowest = dtype == DType::Int8 ? -(1 << (bits - 1)) : 0;
  std::vector<uint8_t> levels;
  for (int64_t i = 0; i < zeros.shape[0]; ++i) {
    for (int64_t j = 0; j < zeros.shape[1]; ++j) {
      const float zero = numbers[i * zeros.strides[0] + j * zeros.strides[1]];
      if (!is_level(zero, lowest, bits)) return nullptr;
      levels.push_back(static_cast<uint8_t>(static_cast<int>(zero)));
    }
  }
  return Constant::copy_of(levels.data(), std::ssize(levels));
}

// With the one operator that reads blocks and 4-bit levels, and that drivers fuse into a GEMM.
std::optional<Value> dequantize_blocks(const Value& levels, const Value& scales, const Value& zeros,
                                       DType dtype) {
  const ConstantPtr& weight = levels.network->source(levels.source).weight;
  if (levels.capabilities().level < DML_FEATURE_LEVEL_6_3 || !weight ||
      !is_packed(levels.shape, levels.strides) || weight->size() != element_count(levels.shape)) {
    return {};
  }
  const int bits = levels.capabilities().nibbles && weight->source()->value_bits() <= 4 ? 4 : 8;
  const ConstantPtr offsets = whole_zeros(zeros, levels.dtype, bits);
  if (!offsets) return {};
  const Shape shape = {1, 1, levels.shape[0], levels.shape[1]};
  const Shape grid = with_size(shape, 3, scales.shape[1]);
  const auto describe = [](const Tensors& t) {
    return DML_DEQUANTIZE_OPERATOR_DESC{t.in[0], DML_QUANTIZATION_TYPE_SCALE_ZERO_POINT,
                                        /*QuantizationTensorCount=*/2, t.in[1], t.out[0]};
  };
  const Value result = levels.network->add(
      {DMLX_OPERATOR(DEQUANTIZE), describe},
      {stored(levels, weight, shape, bits), reshape(convert_roughly(scales, dtype), grid),
       stored(levels, offsets, grid, bits)},
      dtype, shape);
  return reshape(result, levels.shape);
}

// Levels [N, K] with scales and zero points [N, G].
Value dequantize_rows(const Value& levels, const Value& scales, const Value& zeros, int64_t group,
                      DType dtype) {
  const int64_t depth = levels.shape[1];
  const Shape grouped = {levels.shape[0], scales.shape[1], std::min(group, depth)};
  const int64_t padded = grouped[1] * grouped[2];
  if (padded == depth) {
    if (auto result = dequantize_blocks(levels, scales, zeros, dtype)) return *result;
  }
  const auto spread = [&](const Value& x) {
    return broadcast(reshape(x, with_size(grouped, 2, 1)), grouped);
  };
  const Value all =
      reshape(padded == depth ? levels : pad(levels, bits(levels, 0), {0, 0}, {0, padded - depth}),
              grouped);
  const ConstantPtr offsets = whole_zeros(zeros, levels.dtype, 8);
  const Value real =
      offsets ? dequantize(all, spread(scales), spread(stored(levels, offsets, zeros.shape, 8)))
              : (convert(all, DType::Float32) - spread(zeros)) * spread(scales);
  return convert_roughly(slice_axis(reshape(real, {grouped[0], padded}), 1, 0, depth), dtype);
}

}  // namespace

std::optional<Value> linear_conversion(const Graph& graph, const Node& node,
                                       const std::vector<Value>& values) {
  if (node.op == Op::Cast && is_byte(node.dtype)) return quantization(graph, node, values);
  if (node.op != Op::Multiply || node.dtype != DType::Float32) return {};
  return dequantization(graph, node, values);
}

Value zero_points(const Value& zeros, size_t axis) {
  Shape shape(4, 1);
  if (zeros.shape.empty() || zeros.strides[0] == 0) {
    return {zeros.network, zeros.source, zeros.dtype, shape, packed_strides(shape)};
  }
  shape[axis] = zeros.shape[0];
  return reshape(zeros, shape);
}

Value integer_matmul(const std::vector<Value>& operands, const Shape& shape) {
  const int64_t depth = operands[1].shape.end()[-2];
  const int64_t columns = shape.back();
  const int64_t rows = element_count(shape) / columns;
  const auto describe = [](const Tensors& t) {
    return DML_MATRIX_MULTIPLY_INTEGER_OPERATOR_DESC{t.in[0], t.in[1], t.in[2], t.in[3], t.out[0]};
  };
  Operator op = {{DMLX_OPERATOR(MATRIX_MULTIPLY_INTEGER), describe},
                 {reshape(operands[0], {1, 1, rows, depth}), zero_points(operands[2], 2),
                  reshape(operands[1], {1, 1, depth, columns}), zero_points(operands[3], 3)}};
  op.flops = 2 * rows * depth * columns;
  return reshape(operands[0].network->add(std::move(op), {{DType::Int32, {1, 1, rows, columns}}}),
                 shape);
}

Value quantized_matmul(const std::vector<Value>& operands, int64_t group) {
  const Value a = native(operands[0]);
  const auto rows = [&](size_t slot) { return transpose(operands[slot], {1, 0}); };
  const Value weights = dequantize_rows(rows(1), rows(2), rows(3), group, a.dtype);
  return convert(matmul(a, transpose(weights, {1, 0})), operands[0].dtype);
}

}  // namespace dmlx::directml
