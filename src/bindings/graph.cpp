#include "bindings/support.h"
#include "compiler.h"
#include "device.h"

namespace dmlx::bindings {
namespace {

constexpr int64_t kMaxEvaluatedBytes = int64_t{1} << 28;

struct TypedConstant {
  ConstantPtr values;
  DType dtype;
  Shape shape;
};

// The array keeps the bytes alive.
py::array array_over(const ConstBytes& bytes, DType dtype, const Shape& shape) {
  const py::capsule owner(new ConstBytes(bytes),
                          [](void* held) { delete static_cast<ConstBytes*>(held); });
  return {from_dtype(dtype), shape, bytes.get(), owner};
}

// `fill` is lent an array over the constant's own memory.
template <class Fill>
TypedConstant filled_constant(const py::dtype& type, Shape shape, const Fill& fill) {
  const DType dtype = to_dtype(type);
  check_shape(shape, dtype);
  const int64_t size = element_count(shape) * item_size(dtype);
  Bytes values = allocate_pages(size);
  fill(array_over(values, dtype, shape));
  const WithoutGil released;
  return {Constant::adopt(std::move(values), size), dtype, std::move(shape)};
}

// Lays out any array as the core needs it, with one copy.
TypedConstant make_constant(const py::array& array) {
  const DType dtype = to_dtype(array.dtype());
  Shape shape(array.shape(), array.shape() + array.ndim());
  check_shape(shape, dtype);
  if (is_plain_array(array, dtype, shape)) {
    return {Constant::copy_of(array.data(), array.nbytes()), dtype, std::move(shape)};
  }
  return filled_constant(array.dtype(), std::move(shape),
                         [&](const py::array& values) { values[py::ellipsis()] = array; });
}

py::array to_array(const ConstBytes& bytes, const Node& node) {
  return {from_dtype(node.dtype), node.shape, bytes.get()};
}

template <class T>
void assign(T& field, py::handle value) {
  field = value.cast<T>();
}
void assign(std::optional<DType>& field, py::handle value) {
  field = to_dtype(py::dtype::from_args(py::reinterpret_borrow<py::object>(value)));
}
void assign(std::optional<Op>& field, py::handle value) {
  field = op_named(value.cast<std::string_view>());
}

template <class T>
py::object to_python(const T& value) {
  return py::cast(value);
}
py::object to_python(std::optional<DType> dtype) { return from_dtype(*dtype); }
py::object to_python(std::optional<Op> op) { return py::cast(to_text(*op)); }

void set_attribute(Attributes& attributes, std::string_view name, py::handle value) {
  if (value.is_none()) return;
  bool known = false;
  for_each_attribute([&](std::string_view key, auto field) {
    if (key != name) return;
    assign(attributes.*field, value);
    known = true;
  });
  require(known, ErrorKind::Value, "no operator has the attribute '{}'", name);
}

using NodeResult = py::typing::Tuple<int, py::typing::Tuple<int, py::ellipsis>, py::dtype>;

NodeResult result_of(const Graph& graph, NodeId id) {
  return py::make_tuple(id, to_tuple(graph[id].shape), from_dtype(graph[id].dtype));
}

NodeResult add(Graph& graph, std::string_view op, std::vector<NodeId> operands,
               const py::dict& values) {
  Attributes attributes;
  for (const auto& [name, value] : values) {
    try {
      set_attribute(attributes, name.cast<std::string_view>(), value);
    } catch (const py::cast_error&) {
      fail(ErrorKind::Value, "{}: {} cannot be {}", op, name.cast<std::string>(),
           py::repr(value).cast<std::string>());
    }
  }
  return result_of(graph, graph.add(op_named(op), std::move(operands), std::move(attributes)));
}

py::dict node_fields(const Graph& graph, NodeId id) {
  const Node& node = graph.at(id);
  py::dict attributes;
  const Attributes defaults;
  for_each_attribute([&](const char* name, auto field) {
    const auto& value = node.attributes.*field;
    if (value != defaults.*field) attributes[name] = to_python(value);
  });
  return py::dict("op"_a = to_text(node.op), "operands"_a = node.operands,
                  "attributes"_a = attributes, "shape"_a = to_tuple(node.shape),
                  "dtype"_a = from_dtype(node.dtype), "label"_a = node.label);
}

std::optional<py::array> evaluate_node(const Graph& graph, NodeId id) {
  const Node& node = graph.at(id);
  if (node.op == Op::Constant) return to_array(node.constant->load(), node);
  const Graph recipe = subgraph(graph, {id});
  if (!recipe.inputs().empty()) return std::nullopt;
  for (NodeId part = 0; part < recipe.size(); ++part) {
    if (recipe[part].op == Op::Constant || recipe[part].bytes() <= kMaxEvaluatedBytes) continue;
    fail(ErrorKind::Unsupported, "{} is past the limit of {} bytes for values that decide shapes",
         describe(recipe[part]), kMaxEvaluatedBytes);
  }
  const ConstBytes bytes = [&] {
    const WithoutGil released;
    return evaluate(recipe);
  }();
  return to_array(bytes, node);
}

}  // namespace

void bind_graph(py::module_& module) {
  py::class_<TypedConstant>(module, "Constant", "A copy of an array, to share among graphs.")
      .def(py::init(&make_constant), "array"_a)
      .def_static("filled", &filled_constant<py::function>, "dtype"_a, "shape"_a, "fill"_a,
                  "Calls `fill` with an array to write the values into, which it must not keep.")
      .def_property_readonly("dtype", [](const TypedConstant& c) { return from_dtype(c.dtype); })
      .def_property_readonly("shape", [](const TypedConstant& c) { return to_tuple(c.shape); })
      .def(
          "view",
          [](const TypedConstant& c) {
            py::array array = array_over(c.values->load(), c.dtype, c.shape);
            array.attr("setflags")("write"_a = false);
            return array;
          },
          "The values, read-only.");

  py::class_<Graph>(module, "Graph")
      .def(py::init())
      .def(
          "add_input",
          [](Graph& graph, std::string name, const py::dtype& dtype, Shape shape) {
            return result_of(graph,
                             graph.add_input(std::move(name), to_dtype(dtype), std::move(shape)));
          },
          "name"_a, "dtype"_a, "shape"_a)
      .def(
          "add_constant",
          [](Graph& graph, const TypedConstant& c) {
            return result_of(graph, graph.add_constant(c.values, c.dtype, c.shape));
          },
          "constant"_a)
      .def("add", &add, "op"_a, "operands"_a, "attributes"_a)
      .def("set_label", &Graph::set_label, "label"_a)
      .def("node", &node_fields, "id"_a)
      .def("evaluate", &evaluate_node, "id"_a)
      .def("with_outputs", &with_outputs, "outputs"_a)
      .def_property_readonly("outputs", &Graph::outputs)
      .def(
          "unsupported",
          [](const Graph& graph, const Device& device) {
            const WithoutGil released;
            return unsupported_nodes(prepare(graph, device.backend(), {}), device.backend());
          },
          "device"_a)
      .def("__len__", &Graph::size)
      .def("__str__", [](const Graph& graph) { return to_text(graph); });

  module.def("primitives", [] {
    std::vector<std::string> names;
    for (const OpInfo& row : op_table()) names.emplace_back(row.name);
    return names;
  });
  module.attr("MAX_RANK") = kMaxRank;
  module.attr("MAX_TENSOR_BYTES") = kMaxTensorBytes;
  module.attr("MAX_NODES") = kMaxNodes;
}

}  // namespace dmlx::bindings
