// The run time: compiled programs, their bindings to Tensors, and sequences of those.
// All of it may be used from several threads; the runs of one Program take turns.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/fork.h"
#include "device.h"

namespace dmlx {

struct Parameter {
  std::string name;
  DType dtype;
  Shape shape;
};

class Program {
 public:
  Program(const Graph& graph, const std::vector<std::string>& output_names, Device device,
          const CompileOptions& options);

  const Device& device() const { return device_; }
  const std::vector<Parameter>& inputs() const { return inputs_; }
  const std::vector<Parameter>& outputs() const { return outputs_; }

  // The caller vouches for the memory, as Executable::run describes it.
  void run(Executable::HostInputs inputs, Executable::HostOutputs outputs);
  std::vector<StepProfile> profile(Executable::HostInputs inputs, Executable::HostOutputs outputs);
  MemoryUse memory();
  std::string describe();

 private:
  friend class BindingTable;
  friend class Pipeline;

  std::unique_lock<ForkSafeMutex> take_turn();

  Device device_;
  std::vector<Parameter> inputs_;
  std::vector<Parameter> outputs_;
  std::vector<std::optional<size_t>> in_place_inputs_;  // by output
  std::shared_ptr<Executable> executable_;
  ForkSafeMutex mutex_;
};

// A program over particular Tensors, checked and recorded once.
class BindingTable {
 public:
  BindingTable(std::shared_ptr<Program> program, std::vector<Tensor> inputs,
               std::vector<Tensor> outputs);
  ~BindingTable();
  BindingTable(const BindingTable&) = delete;
  BindingTable& operator=(const BindingTable&) = delete;

 private:
  friend class Pipeline;

  std::vector<Buffer*> check(const std::vector<Tensor>& tensors,
                             const std::vector<Parameter>& parameters) const;
  void check_aliasing(const std::vector<Buffer*>& inputs,
                      const std::vector<Buffer*>& outputs) const;

  std::shared_ptr<Program> program_;
  std::vector<Tensor> inputs_;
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
