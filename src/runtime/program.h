// The run time: compiled programs, their bindings to Tensors, and sequences of those.
// All of it may be used from several threads; the runs of one Program take turns.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/fork.h"
#include "runtime/routine.h"

namespace dmlx {

struct Parameter {
  std::string name;
  DType dtype;
  Sizes shape;
};

class Program {
 public:
  // Each axis of an input is a number or a name. A graph whose sizes are fixed is compiled now, and
  // any other when a call needs it.
  Program(const Graph& graph, const std::vector<std::string>& output_names, const Device& device,
          const CompileOptions& options);

  const Device& device() const { return target_.device; }
  const std::vector<Parameter>& inputs() const { return inputs_; }
  const std::vector<Parameter>& outputs() const { return outputs_; }
  bool is_staged() const { return routine_.is_staged(); }
  // The outputs' shapes, if no size varies and it is not staged. Only then may `run` be called.
  const std::vector<Shape>* fixed_shapes() const {
    return fixed_ ? &fixed_->output_shapes : nullptr;
  }

  // The caller vouches for the memory, as Executable::run describes it.
  void run(Executable::HostInputs inputs, Executable::HostOutputs outputs);
  // Checks the inputs. An axis that data decides is -1.
  std::vector<Shape> output_shapes(const std::vector<Tensor>& inputs) const;
  // These two are of the latest call's sizes.
  MemoryUse memory();
  std::string describe();
  Statistics statistics();

 private:
  friend class Call;
  friend class BindingTable;
  friend class Pipeline;

  std::unique_lock<ForkSafeMutex> take_turn();
  SizeValues match(const std::vector<Shape>& shapes) const;
  SizeValues match(const std::vector<Tensor>& inputs) const;

  std::vector<Parameter> inputs_;
  std::vector<Parameter> outputs_;
  Target target_;
  Routine routine_;
  SizedPtr fixed_;
  ForkSafeMutex mutex_;
};

// One run, in two steps. Making it goes as far as it takes to learn the outputs' shapes, and may
// fail a guard. The caller then finds places for the outputs.
class Call {
 public:
  // The inputs' memory must last as long as the Call.
  Call(std::shared_ptr<Program> program, const std::vector<Shape>& shapes,
       std::vector<const std::byte*> inputs, bool profiles);
  Call(std::shared_ptr<Program> program, const std::vector<Tensor>& inputs);
  ~Call();
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  const Program& program() const { return *program_; }
  const std::vector<Shape>& output_shapes() const { return ready_.sized->output_shapes; }
  void finish(Executable::HostOutputs outputs);
  void finish(const std::vector<Tensor>& outputs);  // for a Call made from Tensors
  const std::vector<StepProfile>& profile() const { return profile_; }

 private:
  friend class BindingTable;

  void check_outputs(const std::vector<Tensor>& outputs) const;

  std::shared_ptr<Program> program_;
  std::optional<std::vector<const std::byte*>> host_inputs_;  // if they need no Tensors
  std::vector<Tensor> tensors_;
  std::vector<StepProfile> profile_;
  Run run_;
  Ready ready_;
};

// The last stage of a Call over particular Tensors, checked and recorded once.
class BindingTable {
 public:
  BindingTable(std::shared_ptr<Call> call, std::vector<Tensor> outputs);
  ~BindingTable();
  BindingTable(const BindingTable&) = delete;
  BindingTable& operator=(const BindingTable&) = delete;

 private:
  friend class Pipeline;

  Program& program() const { return *call_->program_; }

  std::shared_ptr<Call> call_;
  std::vector<Tensor> outputs_;
  std::shared_ptr<Binding> binding_;
};

// Tables of one device, run in order with no trip to the host between them.
class Pipeline {
 public:
  explicit Pipeline(std::vector<std::shared_ptr<BindingTable>> tables);

  void run(int64_t times) const;

 private:
  std::vector<std::shared_ptr<BindingTable>> tables_;
  std::vector<Binding*> bindings_;
  std::vector<Program*> programs_;  // each once, by address: the order in which they are locked
};

}  // namespace dmlx
