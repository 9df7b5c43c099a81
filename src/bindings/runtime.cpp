#include "bindings/support.h"
#include "dmllib.h"

namespace dmlx::bindings {
namespace {

std::shared_ptr<Program> compile(const Graph& graph, const std::vector<std::string>& output_names,
                                 const Device& device, bool half, bool tune, bool optimize,
                                 const py::function& on_progress) {
  const CompileOptions options{half ? Precision::Float16 : Precision::Float32, tune, optimize};
  const WithoutGil released(on_progress);
  return released_without_gil(std::make_unique<Program>(graph, output_names, device, options));
}

// The arrays' memory, if the core can use all of it as it is.
template <class Byte>
std::optional<std::vector<Byte*>> plain_memory(const py::tuple& arrays,
                                               const std::vector<Parameter>& parameters) {
  if (arrays.size() != parameters.size()) return std::nullopt;
  std::vector<Byte*> memory(parameters.size());
  size_t i = 0;
  for (const py::handle array : arrays) {
    if (!is_plain_array(array, parameters[i].dtype, parameters[i].shape)) return std::nullopt;
    memory[i++] = reinterpret_cast<Byte*>(py::detail::array_proxy(array.ptr())->data);
  }
  return memory;
}

template <class Byte>
std::vector<Byte*> checked_memory(const py::tuple& arrays,
                                  const std::vector<Parameter>& parameters) {
  auto memory = plain_memory<Byte>(arrays, parameters);
  if (!memory) fail(ErrorKind::Value, "the arrays do not match the program's parameters");
  return std::move(*memory);
}

// A whole call in one step, for arguments that need no conversion. Gives None for any others.
py::typing::Optional<py::tuple> call(Program& program, const py::tuple& arguments) {
  const auto inputs = plain_memory<const std::byte>(arguments, program.inputs());
  if (!inputs) return py::none();
  py::tuple results(program.outputs().size());
  std::vector<std::byte*> outputs(results.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    py::array array(from_dtype(program.outputs()[i].dtype), program.outputs()[i].shape);
    outputs[i] = static_cast<std::byte*>(array.mutable_data());
    results[i] = std::move(array);
  }
  {
    const WithoutGil released;
    program.run(*inputs, outputs);
  }
  return results;
}

template <auto method>
auto on_arrays(Program& program, const py::tuple& inputs, const py::tuple& outputs) {
  const auto sources = checked_memory<const std::byte>(inputs, program.inputs());
  const auto destinations = checked_memory<std::byte>(outputs, program.outputs());
  const WithoutGil released;
  return (program.*method)(sources, destinations);
}

std::vector<std::pair<std::string, TensorDesc>> describe(const std::vector<Parameter>& parameters) {
  std::vector<std::pair<std::string, TensorDesc>> result;
  result.reserve(parameters.size());
  for (const auto& [name, dtype, shape] : parameters)
    result.emplace_back(name, TensorDesc(dtype, shape));
  return result;
}

}  // namespace

void bind_runtime(py::module_& module) {
  py::class_<StepProfile>(module, "StepProfile")
      .def_readonly("name", &StepProfile::name)
      .def_readonly("sources", &StepProfile::sources)
      .def_readonly("seconds", &StepProfile::seconds)
      .def_readonly("flops", &StepProfile::flops)
      .def_readonly("bytes", &StepProfile::bytes);

  py::class_<Program, std::shared_ptr<Program>>(module, "Program")
      .def(py::init(&compile), "graph"_a, "output_names"_a, "device"_a, "half"_a, "tune"_a,
           "optimize"_a, "on_progress"_a)
      .def("call", &call, "arguments"_a)
      .def("run", &on_arrays<&Program::run>, "inputs"_a, "outputs"_a)
      .def("profile", &on_arrays<&Program::profile>, "inputs"_a, "outputs"_a)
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

  py::class_<BindingTable, std::shared_ptr<BindingTable>>(module, "BindingTable")
      .def(py::init(&make_without_gil<BindingTable, std::shared_ptr<Program>, std::vector<Tensor>,
                                      std::vector<Tensor>>),
           "program"_a, "inputs"_a, "outputs"_a);

  py::class_<Pipeline>(module, "Pipeline")
      .def(py::init<std::vector<std::shared_ptr<BindingTable>>>(), "tables"_a)
      .def("run", &Pipeline::run, "times"_a, py::call_guard<WithoutGil>());
}

}  // namespace dmlx::bindings
