#include "dmllib.h"

#include <algorithm>

#include "compiler.h"

namespace dmlx {
namespace {

void refuse_unsupported(const Graph& graph, const Backend& backend) {
  const std::vector<std::string> nodes = unsupported_nodes(graph, backend);
  if (nodes.empty()) return;
  std::string list;
  for (const std::string& node : nodes) list += "\n  " + node;
  fail(ErrorKind::Unsupported, "{} ({}) cannot run {} node(s):{}", backend.info().id,
       backend.info().name, nodes.size(), list);
}

void check_same_device(const Device& expected, const Device& actual, const std::string& subject) {
  if (expected.shares_memory_with(actual)) return;
  require(expected.info().id == actual.info().id, ErrorKind::Value, "{} is on {}, not on {}",
          subject, actual.info().id, expected.info().id);
  fail(ErrorKind::Value, "{} belongs to a Device for {} that has other options, or that was lost",
       subject, actual.info().id);
}

}  // namespace

Program::Program(const Graph& graph, const std::vector<std::string>& output_names, Device device,
                 const CompileOptions& options)
    : device_(std::move(device)) {
  Backend& backend = device_.backend();
  const Graph prepared = prepare(graph, backend, options);
  refuse_unsupported(prepared, backend);
  for (const NodeId id : prepared.inputs()) {
    inputs_.push_back({prepared[id].label, prepared[id].dtype, prepared[id].shape});
  }
  for (size_t i = 0; i < prepared.outputs().size(); ++i) {
    const Node& node = prepared[prepared.outputs()[i]];
    outputs_.push_back({output_names.at(i), node.dtype, node.shape});
    in_place_inputs_.push_back(in_place_input(prepared, i));
  }
  executable_ = device_.own(backend.compile(prepared, options));
}

std::unique_lock<ForkSafeMutex> Program::take_turn() {
  device_.check_usable();
  return std::unique_lock(mutex_);
}

void Program::run(Executable::HostInputs inputs, Executable::HostOutputs outputs) {
  const auto turn = take_turn();
  executable_->run(inputs, outputs);
}

std::vector<StepProfile> Program::profile(Executable::HostInputs inputs,
                                          Executable::HostOutputs outputs) {
  const auto turn = take_turn();
  return executable_->profile(inputs, outputs);
}

MemoryUse Program::memory() {
  const auto turn = take_turn();
  return executable_->memory();
}

std::string Program::describe() {
  const auto turn = take_turn();
  return executable_->describe();
}

BindingTable::BindingTable(std::shared_ptr<Program> program, std::vector<Tensor> inputs,
                           std::vector<Tensor> outputs)
    : program_(std::move(program)), inputs_(std::move(inputs)), outputs_(std::move(outputs)) {
  const std::vector<Buffer*> sources = check(inputs_, program_->inputs());
  const std::vector<Buffer*> destinations = check(outputs_, program_->outputs());
  check_aliasing(sources, destinations);
  const auto turn = program_->take_turn();
  binding_ = program_->device().own(program_->executable_->bind(sources, destinations));
}

BindingTable::~BindingTable() {
  const std::scoped_lock turn(program_->mutex_);
  binding_.reset();
}

std::vector<Buffer*> BindingTable::check(const std::vector<Tensor>& tensors,
                                         const std::vector<Parameter>& parameters) const {
  require(tensors.size() == parameters.size(), ErrorKind::Value, "expected {} Tensors, got {}",
          parameters.size(), tensors.size());
  std::vector<Buffer*> buffers;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& tensor = tensors[i];
    const auto& [name, dtype, shape] = parameters[i];
    check_same_device(program_->device(), tensor.device(), text("the Tensor for '{}'", name));
    require(tensor.shape() == shape, ErrorKind::Shape, "'{}' must have the shape {}, not {}", name,
            shape, tensor.shape());
    require(tensor.dtype() == dtype, ErrorKind::DType, "'{}' must be a Tensor of {}, not of {}",
            name, dtype, tensor.dtype());
    buffers.push_back(&tensor.buffer());
  }
  return buffers;
}

void BindingTable::check_aliasing(const std::vector<Buffer*>& inputs,
                                  const std::vector<Buffer*>& outputs) const {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = program_->outputs()[i].name;
    for (size_t other = 0; other < i; ++other) {
      require(outputs[other] != outputs[i], ErrorKind::Value,
              "the outputs '{}' and '{}' cannot share a Tensor", program_->outputs()[other].name,
              name);
    }
    for (size_t input = 0; input < inputs.size(); ++input) {
      require(inputs[input] != outputs[i] || program_->in_place_inputs_[i] == input,
              ErrorKind::Value,
              "the input '{}' and the output '{}' cannot share a Tensor: keep state in two "
              "Tensors, and swap them between two tables",
              program_->inputs()[input].name, name);
    }
  }
}

Pipeline::Pipeline(std::vector<std::shared_ptr<BindingTable>> tables) : tables_(std::move(tables)) {
  require(!tables_.empty(), ErrorKind::Value, "Pipeline: at least one table is needed");
  for (const auto& table : tables_) {
    Program* program = table->program_.get();
    check_same_device(tables_[0]->program_->device(), program->device(),
                      text("Pipeline: table {}", bindings_.size()));
    bindings_.push_back(table->binding_.get());
    programs_.push_back(program);
  }
  std::ranges::sort(programs_);
  programs_.erase(std::ranges::unique(programs_).begin(), programs_.end());
}

void Pipeline::run(int64_t times) const {
  require(times >= 0, ErrorKind::Value, "times must be 0 or more, got {}", times);
  std::vector<std::unique_lock<ForkSafeMutex>> turns;
  turns.reserve(programs_.size());
  for (Program* program : programs_) turns.push_back(program->take_turn());
  if (times > 0) programs_[0]->device().backend().run(bindings_, times);
}

}  // namespace dmlx
