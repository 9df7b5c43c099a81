#include "graph/infer.h"

#include <algorithm>

namespace dmlx {
namespace {

// Keeps the arithmetic on attributes far from overflow.
constexpr int64_t kMaxWindowValue = int64_t{1} << 30;

bool agree(std::span<const Size> a, std::span<const Size> b) {
  return std::ranges::equal(a, b, allows_equal);
}

bool is_positive(const Size& size) { return allows_at_most(1, size); }

class Inference {
 public:
  Inference(const Graph& graph, const Node& node)
      : graph_(graph), node_(node), attributes_(node.attributes) {}

  DType dtype() const {
    if (node_.op == Op::QuantizedMatMul) return quantized_product_type();
    if (is_integer_product(node_.op)) return integer_product_type();
    const DType type = operand(node_.op == Op::Where ? 1 : 0).dtype;
    const TypeSet kind = is_float(type) ? kFloats : is_integer(type) ? kIntegers : kBools;
    check_type((info(node_.op).accepts & kind) != 0, "{} is not supported", type);
    for (size_t slot = 0; slot < node_.operands.size(); ++slot) check_operand_type(slot, type);
    switch (info(node_.op).result) {
      case ResultType::Bool:
        return DType::Bool;
      case ResultType::Index:
        return DType::Int64;
      case ResultType::Attribute:
        return converted(type);
      case ResultType::Operand:
        break;
    }
    return has_trait(node_.op, kWidens) ? attributes_.dtype.value_or(type) : type;
  }

  Sizes shape() const {
    switch (node_.op) {
      case Op::Reshape:
        return reshape();
      case Op::Transpose:
        return transpose();
      case Op::Broadcast:
        return broadcast();
      case Op::Slice:
        return slice();
      case Op::Concat:
        return concat();
      case Op::Pad:
        return pad();
      case Op::Gather:
        return gather();
      case Op::Scatter:
        return scatter();
      case Op::Resample:
        return resample();
      case Op::QuantizedMatMul:
        return quantized_product();
      case Op::IntegerMatMul:
      case Op::IntegerConv2d:
        return integer_product();
      default:
        break;
    }
    switch (family(node_.op)) {
      case Family::Reduction:
        return reduction();
      case Family::AlongAxis:
        return with_axis(x(), x()[axis()]);
      case Family::Norm:
        return norm();
      case Family::MatMul:
        return matmul(operand(1).shape);
      case Family::Window:
        return window();
      case Family::Attention:
        return attention();
      case Family::Elementwise:
        return elementwise();
      default:
        fail_unknown(node_.op, "shape inference");
    }
  }

 private:
  const Node& operand(size_t slot) const { return graph_[node_.operands[slot]]; }
  const Sizes& x() const { return operand(0).shape; }

  template <class... Values>
  void check(bool condition, std::string_view pattern, const Values&... values) const {
    if (!condition) fail(ErrorKind::Shape, "{}: {}", node_.op, text(pattern, values...));
  }
  template <class... Values>
  void check_type(bool condition, std::string_view pattern, const Values&... values) const {
    if (!condition) fail(ErrorKind::DType, "{}: {}", node_.op, text(pattern, values...));
  }

  // A float32 mask goes with 16-bit queries, and a 16-bit cache with float32 ones.
  static bool may_differ_in_attention(size_t slot, DType type, DType queries) {
    return slot == 3 ? type == DType::Float32 && is_narrow_float(queries)
                     : is_narrow_float(type) && queries == DType::Float32;
  }

  void check_operand_type(size_t slot, DType common) const {
    const DType type = operand(slot).dtype;
    if (node_.op == Op::Where && slot == 0) {
      check_type(type == DType::Bool, "the condition must be bool, not {}", type);
    } else if ((has_trait(node_.op, kIndexed) || node_.op == Op::Resample) && slot == 1) {
      check_type(type == DType::Int32 || type == DType::Int64,
                 "indices must be int32 or int64, not {}", type);
    } else if (node_.op == Op::Resample && slot == 2) {
      check_type(type == DType::Float32, "the weights must be float32, not {}", type);
    } else if (node_.op != Op::Attention || !may_differ_in_attention(slot, type, common)) {
      check_type(type == common, "the operands' types {} and {} differ", common, type);
    }
  }

  DType converted(DType from) const {
    if (!attributes_.dtype) fail(ErrorKind::DType, "{}: no type to convert to", node_.op);
    const DType to = *attributes_.dtype;
    check_type(node_.op == Op::Cast || item_size(from) == item_size(to), "{} and {} differ in size",
               from, to);
    return to;
  }

  template <class S>
  void check_values(const std::vector<S>& values, size_t count, int64_t low, int64_t high,
                    std::string_view name) const {
    const auto fits = [&](const S& value) {
      if (const Size& size = value; size.is_fixed()) return size >= low && size <= high;
      return allows_at_most(low, value) && allows_at_most(value, high);
    };
    check(values.size() == count && std::ranges::all_of(values, fits),
          "{} must be {} values from {} to {}, got {}", name, count, low, high, values);
  }

  size_t axis() const {
    check_values(attributes_.axes, 1, 0, std::ssize(x()) - 1, "axes");
    return attributes_.axes[0];
  }

  Sizes with_axis(Sizes shape, const Size& size) const {
    shape[axis()] = size;
    return shape;
  }

  Sizes elementwise() const {
    for (const NodeId id : node_.operands) {
      check(agree(graph_[id].shape, x()), "the shapes {} and {} differ", x(), graph_[id].shape);
    }
    return x();
  }

  Sizes reshape() const {
    check_sizes(attributes_.shape, DType::Bool);
    check(allows_equal(element_count(attributes_.shape), element_count(x())),
          "cannot reshape {} to {}", x(), attributes_.shape);
    return attributes_.shape;
  }

  Sizes transpose() const {
    check(is_permutation(attributes_.axes, x().size()),
          "{} is not a permutation of the axes of the shape {}", attributes_.axes, x());
    return permute(x(), attributes_.axes);
  }

  Sizes broadcast() const {
    const auto stretches = [](const Size& from, const Size& to) {
      return allows_equal(from, 1) || allows_equal(from, to);
    };
    check(std::ranges::equal(x(), attributes_.shape, stretches), "cannot broadcast {} to {}", x(),
          attributes_.shape);
    return attributes_.shape;
  }

  Sizes slice() const {
    check_values(attributes_.shape, x().size(), 0, kMaxTensorBytes, "shape");
    check(attributes_.starts.size() == x().size() && attributes_.steps.size() == x().size(),
          "one start and one step per axis are needed, got {} and {}", attributes_.starts,
          attributes_.steps);
    for (size_t i = 0; i < x().size(); ++i) {
      const Size& count = attributes_.shape[i];
      const Size& start = attributes_.starts[i];
      const int64_t step = attributes_.steps[i];
      const auto inside = [&](const Size& at) {
        return allows_at_most(0, at) && is_positive(x()[i] - at);
      };
      check(step != 0 &&
                (allows_at_most(count, 0) || (inside(start) && inside(start + (count - 1) * step))),
            "{} elements from {} in steps of {} leave axis {} of the shape {}", count, start, step,
            i, x());
    }
    return attributes_.shape;
  }

  Sizes concat() const {
    const Sizes others = with_axis(x(), 0);
    Size total = 0;
    for (const NodeId id : node_.operands) {
      const Sizes& part = graph_[id].shape;
      check(part.size() == x().size() && agree(with_axis(part, 0), others),
            "the shapes {} and {} must match on every axis but {}", x(), part, axis());
      total += part[axis()];
    }
    return with_axis(x(), total);
  }

  Sizes pad() const {
    check(operand(1).shape.empty(), "the value must be 0-d, not {}", operand(1).shape);
    check_values(attributes_.pad_before, x().size(), 0, kMaxTensorBytes, "padding");
    check_values(attributes_.pad_after, x().size(), 0, kMaxTensorBytes, "padding");
    Sizes shape = x();
    for (size_t i = 0; i < shape.size(); ++i) {
      shape[i] += attributes_.pad_before[i] + attributes_.pad_after[i];
    }
    return shape;
  }

  Sizes gather() const {
    const Sizes& indices = operand(1).shape;
    check(indices.size() == 1, "indices must be 1-D, not {}", indices);
    check(is_positive(x()[axis()]) || allows_equal(indices[0], 0),
          "cannot index the empty axis {} of the shape {}", axis(), x());
    return with_axis(x(), indices[0]);
  }

  Sizes scatter() const {
    const Sizes expected = gather();
    check(agree(operand(2).shape, expected), "the updates must have the shape {}, not {}", expected,
          operand(2).shape);
    if (const std::optional<Op> op = attributes_.combine) {
      const bool known =
          op == Op::Add || op == Op::Multiply || op == Op::Minimum || op == Op::Maximum;
      check_type(known && operand(0).dtype != DType::Bool, "cannot combine {} values with {}",
                 operand(0).dtype, *op);
    }
    return x();
  }

  Sizes resample() const {
    const Sizes& indices = operand(1).shape;
    check(indices.size() == 2 && agree(indices, operand(2).shape),
          "the indices {} and the weights {} must be matrices of one shape", indices,
          operand(2).shape);
    return with_axis(x(), indices[1]);
  }

  Sizes reduction() const {
    const Op op = node_.op;
    const Axes& axes = attributes_.axes;
    const size_t count = info(op).result == ResultType::Index ? 1 : axes.size();
    check_values(axes, count, 0, std::ssize(x()) - 1, "axes");
    check(std::ranges::adjacent_find(axes, std::greater_equal()) == axes.end(),
          "the axes {} must ascend", axes);
    const bool has_identity = op == Op::ReduceSum || op == Op::ReduceProd || op == Op::ReduceMean;
    Sizes shape = x();
    for (const int64_t axis : axes) {
      check(has_identity || is_positive(shape[axis]), "axis {} of the shape {} is empty", axis,
            x());
      shape[axis] = 1;
    }
    return shape;
  }

  Sizes norm() const {
    check(!x().empty(), "a 0-d tensor has no axis to normalise");
    check(node_.op != Op::GroupNorm ||
              (x().size() > 2 && attributes_.groups > 0 && divides(attributes_.groups, x()[1])),
          "the shape {} has no {} groups of channels", x(), attributes_.groups);
    return x();
  }

  Sizes matmul(const Sizes& b) const {
    const size_t rank = x().size();
    check(rank >= 2 && b.size() == rank &&
              std::equal(b.begin(), b.end() - 2, x().begin(), allows_equal) &&
              allows_equal(x().back(), b[rank - 2]),
          "cannot multiply {} by {}: the batch sizes and the inner sizes must match", x(), b);
    Sizes shape = x();
    shape.back() = b.back();
    return shape;
  }

  DType quantized_product_type() const {
    const DType type = operand(0).dtype;
    check_type(is_float(type) && type != DType::Float64, "{} is not supported", type);
    check_type(is_byte(operand(1).dtype) && operand(2).dtype == DType::Float32 &&
                   operand(3).dtype == DType::Float32,
               "needs 8-bit levels, and float32 scales and zero points");
    return type;
  }

  Sizes quantized_product() const {
    const Shape& group = attributes_.window;
    check(node_.operands.size() >= 4 && x().size() == 2 && group.size() == 1 && group[0] > 0 &&
              group[0] <= kMaxWindowValue,
          "needs a matrix, levels, scales, zero points and the size of a group");
    Sizes shape = matmul(operand(1).shape);
    const Sizes grid = {(x()[1] + (group[0] - 1)) / group[0], shape[1]};
    check(agree(operand(2).shape, grid) && agree(operand(3).shape, grid),
          "the scales and zero points must have the shape {}, not {} and {}", grid,
          operand(2).shape, operand(3).shape);
    return shape;
  }

  DType integer_product_type() const {
    for (size_t slot = 0; slot < 2; ++slot) {
      check_type(is_byte(operand(slot).dtype) && operand(slot + 2).dtype == operand(slot).dtype,
                 "needs 8-bit integers with zero points of the same type, not {} and {}",
                 operand(slot).dtype, operand(slot + 2).dtype);
    }
    return DType::Int32;
  }

  Sizes integer_product() const {
    const bool convolves = node_.op == Op::IntegerConv2d;
    Sizes b = operand(1).shape;
    if (b.size() == 2 && x().size() > 2) b.insert(b.begin(), x().begin(), x().end() - 2);
    Sizes shape = convolves ? window() : matmul(b);
    check(!convolves || (is_fixed(b) && b[2] * b[3] <= kMostIntegerTaps),
          "the weights {} must be fixed, with at most {} taps", b, kMostIntegerTaps);
    const Sizes columns = {convolves ? shape[1] : shape.back()};
    check(operand(2).shape.empty() && agree(operand(3).shape, columns),
          "the zero points must have the shapes () and {}, not {} and {}", columns,
          operand(2).shape, operand(3).shape);
    return shape;
  }

  // The output channels, after checking the weights against the input.
  Size convolution_channels() const {
    const Sizes& w = operand(1).shape;
    const int64_t groups = attributes_.groups;
    check(w.size() == 4 && groups > 0 && allows_equal(w[0] % groups, 0) &&
              allows_equal(w[1] * groups, x()[1]),
          "weights of shape {} do not fit an input of shape {} in {} group(s)", w, x(), groups);
    return w[0];
  }

  Sizes window() const {
    check(x().size() == 4, "the input must have the shape (N, C, H, W), not {}", x());
    Sizes shape = x();
    Sizes window = to_sizes(attributes_.window);
    if (is_convolution(node_.op)) {
      shape[1] = convolution_channels();
      window.assign(operand(1).shape.begin() + 2, operand(1).shape.end());
    }
    check_values(window, 2, 1, kMaxWindowValue, "the window");
    check_values(attributes_.steps, 2, 1, kMaxWindowValue, "strides");
    check_values(attributes_.dilations, 2, 1, kMaxWindowValue, "dilations");
    check_values(attributes_.pad_before, 2, 0, kMaxWindowValue, "padding");
    check_values(attributes_.pad_after, 2, 0, kMaxWindowValue, "padding");
    for (size_t i = 0; i < 2; ++i) {
      const Size padded = x()[2 + i] + attributes_.pad_before[i] + attributes_.pad_after[i];
      const Size reach = (window[i] - 1) * attributes_.dilations[i] + 1;
      check(allows_at_most(reach, padded),
            "a {} window with dilations {} does not fit the padded input {}", window,
            attributes_.dilations, x());
      shape[2 + i] = (padded - reach) / attributes_.steps[i] + 1;
    }
    return node_.op == Op::Conv2dWeights ? convolution_weights(shape) : shape;
  }

  // `outputs` is the shape that the window gives, but for its channels.
  Sizes convolution_weights(Sizes outputs) const {
    const Sizes& g = operand(1).shape;
    const int64_t groups = attributes_.groups;
    if (g.size() == 4) outputs[1] = g[1];
    check(agree(g, outputs), "the gradient must have the shape {}, not {}", outputs, g);
    check(groups > 0 && allows_equal(g[1] % groups, 0) && allows_equal(x()[1] % groups, 0),
          "{} and {} channels do not divide into {} group(s)", x()[1], g[1], groups);
    return {g[1], x()[1] / groups, attributes_.window[0], attributes_.window[1]};
  }

  Sizes attention() const {
    const size_t count = node_.operands.size();
    check(count == 3 || count == 4, "takes q, k, v and perhaps a mask, got {} operands", count);
    const Sizes& q = x();
    const Sizes& k = operand(1).shape;
    const Sizes& v = operand(2).shape;
    check(q.size() == 4 && k.size() == 4 && v.size() == 4 && allows_equal(q[0], k[0]) &&
              allows_equal(q[3], k[3]) && is_positive(q[3]) &&
              (q[1] == k[1] || (is_positive(k[1]) && allows_equal(q[1] % k[1], 0))) &&
              std::equal(k.begin(), k.end() - 1, v.begin(), allows_equal),
          "the query {}, key {} and value {} do not fit together", q, k, v);
    if (count == 4) {
      const Sizes scores = {q[0], q[1], q[2], k[2]};
      check(agree(operand(3).shape, scores), "the mask must have the shape {}, not {}", scores,
            operand(3).shape);
    }
    return {q[0], q[1], q[2], v[3]};
  }

  const Graph& graph_;
  const Node& node_;
  const Attributes& attributes_;
};

// The composition that adds one of these states its result; the run time checks what it gets.
void take_declared_result(Node& node) {
  node.dtype =
      node.op == Op::SizeValue ? DType::Int64 : node.attributes.dtype.value_or(DType::Bool);
  node.shape = node.attributes.shape;
}

}  // namespace

void infer_result(const Graph& graph, Node& node) {
  const int arity = info(node.op).arity;
  require(arity == kVariadic ? !node.operands.empty() : arity == std::ssize(node.operands),
          ErrorKind::Value, "{}: cannot take {} operands", node.op, node.operands.size());
  for (const NodeId id : node.operands) {
    require(id >= 0 && id < graph.size(), ErrorKind::Value, "{}: there is no node {}", node.op, id);
  }
  require(node.op != Op::Input && node.op != Op::Constant, ErrorKind::Value,
          "{}: it is not made from operands", node.op);
  if (family(node.op) == Family::Source || family(node.op) == Family::Host) {
    take_declared_result(node);
  } else {
    const Inference inference(graph, node);
    node.dtype = inference.dtype();
    node.shape = inference.shape();
  }
  check_sizes(node.shape, node.dtype);
}

}  // namespace dmlx
