// Convolution and pooling. What DirectML's own operators cannot do is done over a view of all the
// windows.
#include <limits>

#include "backends/directml/lowering/operators.h"

namespace dmlx::directml {
namespace {

constexpr UINT kSpatialAxes = 2;

// The attributes as DirectML takes them. The graph keeps each within 31 bits.
struct Geometry {
  explicit Geometry(const FixedAttributes& attributes)
      : steps(to_uints(attributes.steps)),
        window(to_uints(attributes.window)),
        dilations(to_uints(attributes.dilations)),
        before(to_uints(attributes.pad_before)),
        after(to_uints(attributes.pad_after)) {}

  std::vector<UINT> steps;
  std::vector<UINT> window;
  std::vector<UINT> dilations;
  std::vector<UINT> before;
  std::vector<UINT> after;
};

Value lowest(const Value& like) {
  if (is_float(like.dtype)) return number(like, -std::numeric_limits<double>::infinity());
  return is_signed_integer(like.dtype) ? sign_bit(like) : bits(like, 0);
}

Value padded(const Value& x, const Value& filler, const FixedAttributes& attributes) {
  return pad(x, filler, {0, 0, attributes.pad_before[0], attributes.pad_before[1]},
             {0, 0, attributes.pad_after[0], attributes.pad_after[1]});
}

// [N, C, KH, KW, OH, OW], with overlapping strides.
Value windows(const Value& x, const Value& filler, const FixedAttributes& attributes,
              const Shape& shape) {
  Value view = padded(x, filler, attributes);
  const Strides s = view.strides;
  view.shape = {x.shape[0],           x.shape[1], attributes.window[0],
                attributes.window[1], shape[2],   shape[3]};
  view.strides = {s[0],
                  s[1],
                  s[2] * attributes.dilations[0],
                  s[3] * attributes.dilations[1],
                  s[2] * attributes.steps[0],
                  s[3] * attributes.steps[1]};
  return view;
}

Value convolve_by_matmul(const Value& x, const Value& w, FixedAttributes attributes,
                         const Shape& shape) {
  attributes.window = {w.shape[2], w.shape[3]};
  const int64_t groups = attributes.groups;
  const int64_t depth = w.shape[1] * w.shape[2] * w.shape[3];
  const Value columns = reshape(windows(x, bits(x, 0), attributes, shape),
                                {shape[0], groups, depth, shape[2] * shape[3]});
  const Value filters = reshape(w, {1, groups, shape[1] / groups, depth});
  return reshape(matmul(broadcast(filters, with_size(filters.shape, 0, shape[0])), columns), shape);
}

Value convolve_natively(const Value& x, const Value& w, const FixedAttributes& attributes,
                        const Shape& shape) {
  const auto describe = [geometry = Geometry(attributes),
                         groups = static_cast<UINT>(attributes.groups)](const Tensors& t) {
    static constexpr std::array<UINT, kSpatialAxes> kNoOutputPadding = {};
    return DML_CONVOLUTION_OPERATOR_DESC{t.in[0],
                                         t.in[1],
                                         t.in[2],
                                         t.out[0],
                                         DML_CONVOLUTION_MODE_CROSS_CORRELATION,
                                         DML_CONVOLUTION_DIRECTION_FORWARD,
                                         kSpatialAxes,
                                         geometry.steps.data(),
                                         geometry.dilations.data(),
                                         geometry.before.data(),
                                         geometry.after.data(),
                                         kNoOutputPadding.data(),
                                         groups,
                                         t.activation};
  };
  Operator op = {{DMLX_OPERATOR(CONVOLUTION), describe}, {x, w, std::nullopt}};
  op.flops = 2 * element_count(shape) * (element_count(w.shape) / w.shape[0]);
  return x.network->add(std::move(op), {{x.dtype, shape}});
}

Value max_pool_natively(const Value& x, const Geometry& geometry, const Shape& shape) {
  const auto describe = [geometry](const Tensors& t) {
    return DML_MAX_POOLING2_OPERATOR_DESC{t.in[0],
                                          t.out[0],
                                          /*OutputIndicesTensor=*/nullptr,
                                          kSpatialAxes,
                                          geometry.steps.data(),
                                          geometry.window.data(),
                                          geometry.before.data(),
                                          geometry.after.data(),
                                          geometry.dilations.data()};
  };
  const auto pool_of = [&](const Value& input) {
    return x.network->add({DMLX_OPERATOR(MAX_POOLING2), describe}, {input}, input.dtype, shape);
  };
  if (is_rectified(x)) return pool_of(x);
  return select(pool_of(is_nan(x)), std::numeric_limits<double>::quiet_NaN(),
                pool_of(x));  // rule 86
}

Value average_pool_natively(const Value& x, const Geometry& geometry, const Shape& shape) {
  const auto describe = [geometry](const Tensors& t) {
    return DML_AVERAGE_POOLING_OPERATOR_DESC{t.in[0],
                                             t.out[0],
                                             kSpatialAxes,
                                             geometry.steps.data(),
                                             geometry.window.data(),
                                             geometry.before.data(),
                                             geometry.after.data(),
                                             /*IncludePadding=*/TRUE};
  };
  return x.network->add({DMLX_OPERATOR(AVERAGE_POOLING), describe}, {x}, x.dtype, shape);
}

// Whether the windows are dense, and none of them lies in the padding alone (rules 82 and 83).
bool has_plain_windows(const FixedAttributes& attributes) {
  for (size_t i = 0; i < kSpatialAxes; ++i) {
    if (attributes.dilations[i] > 1 || attributes.pad_before[i] >= attributes.window[i] ||
        attributes.pad_after[i] >= attributes.window[i]) {
      return false;
    }
  }
  return true;
}

}  // namespace

Value convolve(const Value& x, const Value& w, const FixedAttributes& attributes,
               const Shape& shape) {
  // Windows 11 22H2's DirectML gets some grouped convolutions wrong (rule 93).
  if (attributes.groups > 1 && x.capabilities().level < DML_FEATURE_LEVEL_5_1) {
    return convolve_by_matmul(x, w, attributes, shape);
  }
  return convert(convolve_natively(native(x), native(w), attributes, shape), x.dtype);
}

Value convolve_integers(const std::vector<Value>& operands, const FixedAttributes& attributes,
                        const Shape& shape) {
  const auto describe = [geometry = Geometry(attributes),
                         groups = static_cast<UINT>(attributes.groups)](const Tensors& t) {
    return DML_CONVOLUTION_INTEGER_OPERATOR_DESC{t.in[0],
                                                 t.in[1],
                                                 t.in[2],
                                                 t.in[3],
                                                 t.out[0],
                                                 kSpatialAxes,
                                                 geometry.steps.data(),
                                                 geometry.dilations.data(),
                                                 geometry.before.data(),
                                                 geometry.after.data(),
                                                 groups};
  };
  const Value& w = operands[1];
  Operator op = {{DMLX_OPERATOR(CONVOLUTION_INTEGER), describe},
                 {operands[0], zero_points(operands[2], 1), w, zero_points(operands[3], 1)}};
  op.flops = 2 * element_count(shape) * (element_count(w.shape) / w.shape[0]);
  return w.network->add(std::move(op), {{DType::Int32, shape}});
}

Value pool(Op op, const Value& x, const FixedAttributes& attributes, const Shape& shape) {
  const bool largest = op == Op::MaxPool2d;
  const Value input = native(x);
  if (is_float(x.dtype) && has_plain_windows(attributes)) {
    const auto pool_natively = largest ? max_pool_natively : average_pool_natively;
    return convert(pool_natively(input, Geometry(attributes), shape), x.dtype);
  }
  const Value all = windows(input, largest ? lowest(input) : bits(input, 0), attributes, shape);
  const Value pooled = reduce(largest ? Op::ReduceMax : Op::ReduceMean, all, {2, 3});
  return reshape(convert(pooled, x.dtype), shape);
}

}  // namespace dmlx::directml
