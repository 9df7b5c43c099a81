#include "bindings/support.h"
#include "compiler.h"
#include "device.h"
#include "graph/regions.h"
#include "graph/streamed_constants.h"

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

TypedConstant constant_in_file(std::shared_ptr<InputFile> file, int64_t offset,
                               const py::dtype& type, Shape shape) {
  const DType dtype = to_dtype(type);
  check_shape(shape, dtype);
  const int64_t size = element_count(shape) * item_size(dtype);
  return {part_of_file(std::move(file), offset, size), dtype, std::move(shape)};
}

py::array to_array(const ConstBytes& bytes, const Node& node) {
  return {from_dtype(node.dtype), fixed(node.shape), bytes.get()};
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

using NodeResult = py::typing::Tuple<int, py::typing::Tuple<py::object, py::ellipsis>, py::dtype>;

NodeResult result_of(const Graph& graph, NodeId id) {
  return py::make_tuple(id, to_tuple(graph[id].shape), from_dtype(graph[id].dtype));
}

NodeResult add(Graph& graph, std::string_view op, std::vector<NodeId> operands,
               const py::dict& values, const std::vector<Graph>& bodies) {
  Attributes attributes;
  for (const auto& [name, value] : values) {
    try {
      set_attribute(attributes, name.cast<std::string_view>(), value);
    } catch (const py::cast_error&) {
      fail(ErrorKind::Value, "{}: {} cannot be {}", op, name.cast<std::string>(),
           py::repr(value).cast<std::string>());
    }
  }
  Bodies shared;
  for (const Graph& body : bodies) shared.push_back(std::make_shared<const Graph>(body));
  return result_of(graph, graph.add(op_named(op), std::move(operands), std::move(attributes),
                                    std::move(shared)));
}

py::dict node_fields(const Graph& graph, NodeId id) {
  const Node& node = graph.at(id);
  py::dict attributes;
  const Attributes defaults;
  for_each_attribute([&](const char* name, auto field) {
    const auto& value = node.attributes.*field;
    if (value != defaults.*field) attributes[name] = to_python(value);
  });
  std::vector<Graph> bodies;
  for (const auto& body : node.bodies) bodies.push_back(*body);
  return py::dict("bodies"_a = bodies, "op"_a = to_text(node.op), "operands"_a = node.operands,
                  "attributes"_a = attributes, "shape"_a = to_tuple(node.shape),
                  "dtype"_a = from_dtype(node.dtype), "label"_a = node.label);
}

std::optional<py::array> evaluate_node(const Graph& graph, NodeId id) {
  const Node& node = graph.at(id);
  if (node.op == Op::Constant) return to_array(node.constant->load(), node);
  const Graph recipe = subgraph(graph, {id});
  if (!find_constant_nodes(recipe).back() || !symbols_of(recipe).empty()) return std::nullopt;
  for (NodeId part = 0; part < recipe.size(); ++part) {
    if (recipe[part].op == Op::Constant || recipe[part].bytes() <= kMaxEvaluatedBytes) continue;
    fail(ErrorKind::Unsupported, "{} is past the limit of {} bytes for values that decide shapes",
         describe(recipe[part]), kMaxEvaluatedBytes);
  }
  const ConstBytes bytes = [&] {
    const WithoutGil released;
    return compute(recipe);
  }();
  return to_array(bytes, node);
}

std::vector<std::tuple<Size, int, std::string, bool>> check_fields(const Graph& graph) {
  std::vector<std::tuple<Size, int, std::string, bool>> rows;
  for (const auto& [condition, subject, is_guard] : graph.checks()) {
    rows.emplace_back(condition.value, static_cast<int>(condition.relation), subject, is_guard);
  }
  return rows;
}

std::tuple<Graph, std::vector<NodeId>, Sizes> region_fields(Region region) {
  return {std::move(region.graph), std::move(region.inputs), std::move(region.outer_sizes)};
}

}  // namespace

void bind_graph(py::module_& module) {
  py::class_<InputFile, std::shared_ptr<InputFile>>(module, "InputFile")
      .def(py::init<int, std::string>(), "descriptor"_a, "name"_a);

  py::class_<TypedConstant>(module, "Constant", "A copy of an array, to share among graphs.")
      .def(py::init(&make_constant), "array"_a)
      .def_static("filled", &filled_constant<py::function>, "dtype"_a, "shape"_a, "fill"_a,
                  "Calls `fill` with an array to write the values into, which it must not keep.")
      .def_static("in_file", &constant_in_file, "file"_a.none(false), "offset"_a, "dtype"_a,
                  "shape"_a, "Values that are read only when a device needs them.")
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
          [](Graph& graph, std::string name, const py::dtype& dtype, Sizes shape, Sizes defines) {
            Node input{Op::Input,
                       {},
                       {.defines = std::move(defines)},
                       to_dtype(dtype),
                       std::move(shape),
                       nullptr,
                       std::move(name)};
            check_sizes(input.shape, input.dtype);
            return result_of(graph, graph.add_like(input, {}));
          },
          "name"_a, "dtype"_a, "shape"_a, "defines"_a = Sizes{})
      .def(
          "add_constant",
          [](Graph& graph, const TypedConstant& c) {
            return result_of(graph, graph.add_constant(c.values, c.dtype, to_sizes(c.shape)));
          },
          "constant"_a)
      .def("add", &add, "op"_a, "operands"_a, "attributes"_a, "bodies"_a = std::vector<Graph>{})
      .def(
          "add_check",
          [](Graph& graph, const Size& value, int relation, std::string subject, bool is_guard) {
            graph.checks().push_back({{value, static_cast<Condition::Relation>(relation)},
                                      std::move(subject),
                                      is_guard});
          },
          "value"_a, "relation"_a, "subject"_a, "is_guard"_a)
      .def_property_readonly("check_count",
                             [](const Graph& graph) { return graph.checks().size(); })
      .def_property_readonly("checks", &check_fields)
      .def(
          "cut_branch",
          [](Graph& graph, NodeId first_node, size_t first_check,
             const std::vector<NodeId>& results) {
            return region_fields(cut_branch(graph, first_node, first_check, results));
          },
          "first_node"_a, "first_check"_a, "results"_a)
      .def(
          "cut_loop_body",
          [](Graph& graph, const std::vector<NodeId>& parameters,
             const std::vector<NodeId>& results) {
            return region_fields(cut_loop_body(graph, parameters, results));
          },
          "parameters"_a, "results"_a)
      .def("set_label", &Graph::set_label, "label"_a)
      .def("node", &node_fields, "id"_a)
      .def("evaluate", &evaluate_node, "id"_a)
      .def("with_outputs", &with_outputs, "outputs"_a)
      .def_property_readonly("outputs", &Graph::outputs)
      .def(
          "unsupported",
          [](const Graph& graph, const Device& device) {
            const WithoutGil released;
            return survey(graph, device.backend());
          },
          "device"_a)
      .def(
          "preview",
          [](const Graph& graph, const Device& device) { return preview(graph, device.backend()); },
          "device"_a)
      .def("__len__", &Graph::size)
      .def("__str__", [](const Graph& graph) { return to_text(graph); });

  module.def("primitives", [] {
    std::vector<std::string> names;
    for (const OpInfo& row : op_table()) {
      if (!has_trait(row.op, kInternal)) names.emplace_back(row.name);
    }
    return names;
  });
  module.attr("MAX_RANK") = kMaxRank;
  module.attr("MAX_TENSOR_BYTES") = kMaxTensorBytes;
  module.attr("MAX_NODES") = kMaxNodes;
}

}  // namespace dmlx::bindings
