// Compiled operators and their initializers.
#pragma once

#include "api/command_list.h"
#include "operators/graph.h"

namespace standin {

// What a binding table holds. Each range is cut to the bytes that the dispatch uses.
struct Bindings : DescriptorContents {
  std::vector<Range> inputs;  // of an initializer: those of all its operators, in order
  std::vector<Range> outputs;
  Range temporary;
  Range persistent;
};

// A range that DirectML may use as `port` says. `desc` is null for no binding.
Range bound_range(const DML_BUFFER_BINDING* desc, const Graph::Port& port, Tracked& user);
Range bound_scratch(const DML_BUFFER_BINDING* desc, uint64_t bytes, int rule, Tracked& user);
const DML_BUFFER_BINDING* single_buffer(const DML_BINDING_DESC* desc);

using BindingDescs = std::span<const DML_BINDING_DESC>;

class Dispatchable {
 public:
  virtual ~Dispatchable() = default;

  virtual Tracked& object() = 0;
  virtual DML_BINDING_PROPERTIES GetBindingProperties() = 0;
  virtual std::vector<Range> read_inputs(BindingDescs descs) = 0;
  virtual std::vector<Range> read_outputs(BindingDescs descs) = 0;
  // Throws unless everything is bound, with no illegal overlap.
  virtual void check(const Bindings& bindings) = 0;
  // At submission. The temporary buffer is the caller's business.
  virtual Work submit(const Bindings& bindings) = 0;
};

class CompiledOperator : public Object<IDMLCompiledOperator>, public Dispatchable {
 public:
  CompiledOperator(Tracked* device, Graph compiled);

  Tracked& object() override { return *this; }
  DML_BINDING_PROPERTIES GetBindingProperties() override { return properties_; }
  std::vector<Range> read_inputs(BindingDescs descs) override;
  std::vector<Range> read_outputs(BindingDescs descs) override;
  void check(const Bindings& bindings) override;
  Work submit(const Bindings& bindings) override;

  // At submission of an initializer. Returns the copying that is left for later.
  std::function<void()> initialize(std::vector<Range> inputs, const Range& persistent);

  const Graph graph;

 private:
  void run(const Bindings& bindings) const;

  DML_BINDING_PROPERTIES properties_{};
  std::vector<uint64_t> owned_offsets_;  // in the persistent buffer, by input
  std::optional<Range> persistent_;      // once initialized
};

class Initializer : public Object<IDMLOperatorInitializer>, public Dispatchable {
 public:
  Initializer(Tracked* device, std::span<IDMLCompiledOperator* const> operators);

  Tracked& object() override { return *this; }
  DML_BINDING_PROPERTIES GetBindingProperties() override;
  std::vector<Range> read_inputs(BindingDescs descs) override;
  std::vector<Range> read_outputs(BindingDescs descs) override;
  void check(const Bindings& bindings) override;
  Work submit(const Bindings& bindings) override;

 private:
  UINT owned_count() const;

  std::vector<std::shared_ptr<CompiledOperator>> operators_;
};

}  // namespace standin
