#include "runtime/program.h"

#include <algorithm>

namespace dmlx {
namespace {

void check_same_device(const Device& expected, const Device& actual, const std::string& subject) {
  if (expected.shares_memory_with(actual)) return;
  require(expected.info().id == actual.info().id, ErrorKind::Value, "{} is on {}, not on {}",
          subject, actual.info().id, expected.info().id);
  fail(ErrorKind::Value, "{} belongs to a Device for {} that has other options, or that was lost",
       subject, actual.info().id);
}

void check_tensors(const Device& device, const std::vector<Tensor>& tensors,
                   const std::vector<Parameter>& parameters) {
  require(tensors.size() == parameters.size(), ErrorKind::Value, "expected {} Tensors, got {}",
          parameters.size(), tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    const auto& [name, dtype, shape] = parameters[i];
    if (!device.shares_memory_with(tensors[i].device())) {
      check_same_device(device, tensors[i].device(), text("the Tensor for '{}'", name));
    }
    require(tensors[i].dtype() == dtype, ErrorKind::DType, "'{}' must be a Tensor of {}, not of {}",
            name, dtype, tensors[i].dtype());
  }
}

}  // namespace

Program::Program(const Graph& graph, const std::vector<std::string>& output_names,
                 const Device& device, const CompileOptions& options)
    : target_{device, options, device.own(device.backend().make_workspace())},
      routine_(graph, target_) {
  for (const NodeId id : graph.inputs()) {
    inputs_.push_back({graph[id].label, graph[id].dtype, graph[id].shape});
  }
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    const Node& node = graph[graph.outputs()[i]];
    outputs_.push_back({output_names.at(i), node.dtype, node.shape});
  }
  if (!is_staged()) fixed_ = routine_.last().latest();
}

std::unique_lock<ForkSafeMutex> Program::take_turn() {
  device().check_usable();
  return std::unique_lock(mutex_);
}

SizeValues Program::match(const std::vector<Shape>& shapes) const {
  SizeValues values;
  const auto first_with = [&](const Size& name) {
    const auto has_name = [&](const Parameter& x) { return std::ranges::count(x.shape, name) > 0; };
    return std::ranges::find_if(inputs_, has_name)->name;
  };
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const auto& [name, dtype, declared] = inputs_[i];
    const Shape& shape = shapes.at(i);
    const auto fits = [](const Size& size, int64_t given) {
      return !size.is_fixed() || size == given;
    };
    require(std::ranges::equal(declared, shape, fits), ErrorKind::Shape,
            "'{}' must have the shape {}, not {}", name, declared, shape);
    check_shape(shape, dtype);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const Size& size = declared[axis];
      if (!values.knows(size)) values.set(size.symbol().value(), shape[axis]);
      if (values(size) == shape[axis]) continue;
      fail(ErrorKind::Shape, "the size '{}' is {} in '{}', but {} in '{}'", size, values(size),
           first_with(size), shape[axis], name);
    }
  }
  return values;
}

SizeValues Program::match(const std::vector<Tensor>& inputs) const {
  check_tensors(device(), inputs, inputs_);
  std::vector<Shape> shapes(inputs.size());
  std::ranges::transform(inputs, shapes.begin(), &Tensor::shape);
  return match(shapes);
}

std::vector<Shape> Program::output_shapes(const std::vector<Tensor>& inputs) const {
  SizeValues values = match(inputs);
  std::vector<Shape> shapes;
  for (const Parameter& output : outputs_) {
    Shape& shape = shapes.emplace_back();
    for (const Size& size : output.shape) shape.push_back(values.knows(size) ? values(size) : -1);
  }
  return shapes;
}

void Program::run(Executable::HostInputs inputs, Executable::HostOutputs outputs) {
  const auto turn = take_turn();
  fixed_->executable->run(inputs, outputs);
}

MemoryUse Program::memory() {
  const auto turn = take_turn();
  return routine_.memory();
}

std::string Program::describe() {
  const auto turn = take_turn();
  return routine_.describe();
}

Statistics Program::statistics() {
  const std::scoped_lock turn(mutex_);
  return target_.statistics;
}

Call::Call(std::shared_ptr<Program> program, const std::vector<Shape>& shapes,
           std::vector<const std::byte*> inputs, bool profiles)
    : program_(std::move(program)), run_{program_->match(shapes), profiles ? &profile_ : nullptr} {
  const auto turn = program_->take_turn();
  if (!program_->is_staged()) {
    ready_.sized = program_->routine_.resolve(run_.sizes);
    host_inputs_ = std::move(inputs);
    return;
  }
  std::vector<Tensor> lent;
  lent.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    lent.push_back(
        Tensor::lent(program_->device(), program_->inputs_[i].dtype, shapes[i], inputs[i]));
  }
  ready_ = program_->routine_.begin(run_, std::move(lent));
}

Call::Call(std::shared_ptr<Program> program, const std::vector<Tensor>& inputs)
    : program_(std::move(program)), tensors_(inputs), run_{program_->match(inputs)} {
  const auto turn = program_->take_turn();
  ready_ = program_->routine_.begin(run_, inputs);
}

// This may be the last use of an Executable, which shares the program's workspace.
Call::~Call() {
  const std::scoped_lock turn(program_->mutex_);
  ready_ = {};
}

void Call::finish(Executable::HostOutputs outputs) {
  const auto turn = program_->take_turn();
  if (!host_inputs_ && program_->device().info().type == DeviceType::Cpu) {
    host_inputs_.emplace();
    for (const Tensor& x : ready_.inputs) host_inputs_->push_back(x.buffer().host_memory());
  }
  if (host_inputs_) {
    Executable& executable = *ready_.sized->executable;
    executable.run(*host_inputs_, outputs);
    if (run_.profile == nullptr) return;
    std::ranges::move(executable.profile(*host_inputs_, outputs), std::back_inserter(profile_));
    return;
  }
  const std::vector<Tensor> results = program_->routine_.last().allocate_outputs(*ready_.sized);
  ready_.run(run_, results);
  for (size_t i = 0; i < results.size(); ++i) results[i].buffer().read(outputs[i]);
}

void Call::finish(const std::vector<Tensor>& outputs) {
  check_outputs(outputs);
  const auto turn = program_->take_turn();
  ready_.run(run_, outputs);
}

void Call::check_outputs(const std::vector<Tensor>& outputs) const {
  require(!host_inputs_, ErrorKind::Value, "a call over arrays cannot write Tensors");
  const std::vector<Parameter>& parameters = program_->outputs_;
  check_tensors(program_->device(), outputs, parameters);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = parameters[i].name;
    require(outputs[i].shape() == output_shapes()[i], ErrorKind::Shape,
            "'{}' must have the shape {}, not {}", name, output_shapes()[i], outputs[i].shape());
    const auto is_shared = [&](const Tensor& x) { return &x.buffer() == &outputs[i].buffer(); };
    for (size_t other = 0; other < i; ++other) {
      require(!is_shared(outputs[other]), ErrorKind::Value,
              "the outputs '{}' and '{}' cannot share a Tensor", parameters[other].name, name);
    }
    for (size_t read = 0; read < ready_.inputs.size(); ++read) {
      if (!is_shared(ready_.inputs[read]) || ready_.sized->in_place_inputs[i] == read) continue;
      const size_t input = program_->is_staged()
                               ? std::ranges::find_if(tensors_, is_shared) - tensors_.begin()
                               : read;
      fail(ErrorKind::Value,
           "the input '{}' and the output '{}' cannot share a Tensor: keep state in two "
           "Tensors, and swap them between two tables",
           program_->inputs_.at(input).name, name);
    }
  }
}

BindingTable::BindingTable(std::shared_ptr<Call> call, std::vector<Tensor> outputs)
    : call_(std::move(call)), outputs_(std::move(outputs)) {
  call_->check_outputs(outputs_);
  const auto turn = program().take_turn();
  binding_ = call_->ready_.bind(program().device(), outputs_);
}

BindingTable::~BindingTable() {
  const std::scoped_lock turn(program().mutex_);
  binding_.reset();
}

Pipeline::Pipeline(std::vector<std::shared_ptr<BindingTable>> tables) : tables_(std::move(tables)) {
  require(!tables_.empty(), ErrorKind::Value, "Pipeline: at least one table is needed");
  for (const auto& table : tables_) {
    Program* program = &table->program();
    check_same_device(tables_[0]->program().device(), program->device(),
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
