#include "bindings/support.h"
#include "runtime/program.h"

namespace dmlx::bindings {
namespace {

std::shared_ptr<Program> compile(const Graph& graph, const std::vector<std::string>& output_names,
                                 const Device& device, bool half, bool tune, bool optimize,
                                 int weight_bits, const py::function& on_progress) {
  CompileOptions options{half ? Precision::Float16 : Precision::Float32, tune, optimize};
  if (weight_bits != 0)
    options.weights = weight_bits == 4 ? WeightFormat::Int4 : WeightFormat::Int8;
  const WithoutGil released(on_progress);
  return released_without_gil(std::make_unique<Program>(graph, output_names, device, options));
}

std::byte* memory_of(py::handle array) {
  return reinterpret_cast<std::byte*>(py::detail::array_proxy(array.ptr())->data);
}

std::span<const py::ssize_t> shape_of(py::handle array) {
  const auto* proxy = py::detail::array_proxy(array.ptr());
  return {proxy->dimensions, static_cast<size_t>(proxy->nd)};
}

// The arrays' memory, if the core can use all of it as it is.
std::optional<std::vector<const std::byte*>> plain_inputs(const Program& program,
                                                          const py::tuple& arrays) {
  if (arrays.size() != program.inputs().size()) return std::nullopt;
  const auto fits = [](const Size& size, int64_t given) {
    return !size.is_fixed() || size.constant() == given;
  };
  std::vector<const std::byte*> memory(arrays.size());
  size_t i = 0;
  for (const py::handle array : arrays) {
    const Parameter& input = program.inputs()[i];
    // A subclass may mean more than its elements, as a masked array does.
    const bool is_subclass = Py_TYPE(array.ptr()) != py::detail::npy_api::get().PyArray_Type_;
    if (is_subclass || !is_plain_array(array, input.dtype) ||
        !std::ranges::equal(input.shape, shape_of(array), fits)) {
      return std::nullopt;
    }
    memory[i++] = memory_of(array);
  }
  return memory;
}

std::shared_ptr<Call> begin(const std::shared_ptr<Program>& program, const py::tuple& arrays,
                            std::vector<const std::byte*> memory, bool profiles,
                            py::handle on_progress) {
  std::vector<Shape> shapes;
  for (const py::handle x : arrays) shapes.emplace_back(shape_of(x).begin(), shape_of(x).end());
  const WithoutGil released(on_progress);
  return released_without_gil(std::make_unique<Call>(program, shapes, std::move(memory), profiles));
}

std::shared_ptr<Call> begin_on_arrays(const std::shared_ptr<Program>& program,
                                      const py::tuple& arrays, bool profiles,
                                      const py::function& on_progress) {
  auto memory = plain_inputs(*program, arrays);
  if (!memory) fail(ErrorKind::Value, "the arrays do not match the program's inputs");
  return begin(program, arrays, std::move(*memory), profiles, on_progress);
}

template <class Finish>
py::tuple into_new_arrays(const Program& program, const std::vector<Shape>& shapes,
                          const Finish& finish) {
  py::tuple results(shapes.size());
  std::vector<std::byte*> outputs(shapes.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    py::array array = new_array(program.outputs()[i].dtype, shapes[i]);
    outputs[i] = memory_of(array);
    results[i] = std::move(array);
  }
  {
    const WithoutGil released;
    finish(outputs);
  }
  return results;
}

// A whole call in one step, for arguments that need no conversion. Gives None for any others.
py::typing::Optional<py::tuple> call(const std::shared_ptr<Program>& program,
                                     const py::tuple& arguments) {
  auto inputs = plain_inputs(*program, arguments);
  if (!inputs) return py::none();
  if (const std::vector<Shape>* shapes = program->fixed_shapes()) {
    return into_new_arrays(*program, *shapes,
                           [&](auto& outputs) { program->run(*inputs, outputs); });
  }
  std::shared_ptr<Call> begun = begin(program, arguments, std::move(*inputs), false, {});
  return into_new_arrays(*program, begun->output_shapes(), [&](auto& outputs) {
    begun->finish(outputs);
    begun.reset();
  });
}

std::shared_ptr<Call> begin_on_tensors(const std::shared_ptr<Program>& program,
                                       const std::vector<Tensor>& tensors,
                                       const std::optional<py::function>& on_progress) {
  const WithoutGil released(on_progress ? py::handle(*on_progress) : py::handle());
  return released_without_gil(std::make_unique<Call>(program, tensors));
}

void finish_on_arrays(Call& call, const py::tuple& arrays) {
  const std::vector<Shape>& shapes = call.output_shapes();
  std::vector<std::byte*> memory;
  for (const py::handle array : arrays) {
    const size_t i = memory.size();
    if (i == shapes.size() || !is_plain_array(array, call.program().outputs()[i].dtype, shapes[i]))
      break;
    memory.push_back(memory_of(array));
  }
  require(memory.size() == shapes.size(), ErrorKind::Value,
          "the arrays do not match the program's outputs");
  const WithoutGil released;
  call.finish(memory);
}

std::vector<std::tuple<std::string, py::dtype, Sizes>> describe(
    const std::vector<Parameter>& parameters) {
  std::vector<std::tuple<std::string, py::dtype, Sizes>> result;
  result.reserve(parameters.size());
  for (const auto& [name, dtype, shape] : parameters)
    result.emplace_back(name, from_dtype(dtype), shape);
  return result;
}

}  // namespace

void bind_runtime(py::module_& module) {
  module.def(
      "new_array",
      [](const Shape& shape, const py::dtype& dtype) { return new_array(to_dtype(dtype), shape); },
      "shape"_a, "dtype"_a);

  py::class_<StepProfile>(module, "StepProfile")
      .def_readonly("name", &StepProfile::name)
      .def_readonly("sources", &StepProfile::sources)
      .def_readonly("seconds", &StepProfile::seconds)
      .def_readonly("flops", &StepProfile::flops)
      .def_readonly("bytes", &StepProfile::bytes);

  py::class_<Program, std::shared_ptr<Program>>(module, "Program")
      .def(py::init(&compile), "graph"_a, "output_names"_a, "device"_a, "half"_a, "tune"_a,
           "optimize"_a, "weight_bits"_a, "on_progress"_a)
      .def("call", &call, "arguments"_a)
      .def("output_shapes", &Program::output_shapes, "tensors"_a)
      .def_property_readonly("is_staged", &Program::is_staged)
      .def(
          "statistics",
          [](Program& program) {
            const Statistics x = program.statistics();
            return std::tuple(x.compiles, x.resizes, x.resize_seconds, x.reasons);
          },
          py::call_guard<WithoutGil>())
      .def("inputs", [](const Program& program) { return describe(program.inputs()); })
      .def("outputs", [](const Program& program) { return describe(program.outputs()); })
      .def("describe", &Program::describe, py::call_guard<WithoutGil>())
      .def(
          "memory",
          [](Program& program) {
            const MemoryUse use = program.memory();
            return std::tuple(use.weights, use.arena, use.staging);
          },
          py::call_guard<WithoutGil>());

  py::class_<Call, std::shared_ptr<Call>>(module, "Call")
      .def(py::init(&begin_on_arrays), "program"_a, "arrays"_a, "profiles"_a, "on_progress"_a,
           py::keep_alive<1, 3>())
      .def(py::init(&begin_on_tensors), "program"_a, "tensors"_a, "on_progress"_a = py::none())
      .def_property_readonly("shapes", &Call::output_shapes)
      .def_property_readonly("profile", &Call::profile, py::return_value_policy::copy)
      .def("finish_on_arrays", &finish_on_arrays, "arrays"_a)
      .def("finish", py::overload_cast<const std::vector<Tensor>&>(&Call::finish), "tensors"_a,
           py::call_guard<WithoutGil>());

  module.def("stop_background_work", &stop_background_work, py::call_guard<WithoutGil>());

  py::class_<BindingTable, std::shared_ptr<BindingTable>>(module, "BindingTable")
      .def(py::init(&make_without_gil<BindingTable, std::shared_ptr<Call>, std::vector<Tensor>>),
           "call"_a, "outputs"_a);

  py::class_<Pipeline>(module, "Pipeline")
      .def(py::init<std::vector<std::shared_ptr<BindingTable>>>(), "tables"_a)
      .def("run", &Pipeline::run, "times"_a, py::call_guard<WithoutGil>());
}

}  // namespace dmlx::bindings
