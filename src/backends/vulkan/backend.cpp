// The Vulkan backend as the run time sees it.
#include "backends/backend.h"

#include "backends/vulkan/host_run.h"
#include "backends/vulkan/tuner.h"

namespace dmlx::vulkan {
namespace {

class VulkanBuffer final : public Buffer {
 public:
  VulkanBuffer(Memory& memory, int64_t bytes)
      : memory_(memory), bytes_(bytes), place_(memory.allocate(MemoryKind::Device, bytes)) {}

  void write(const std::byte* source) override { memory_.write(*place_, source, bytes_); }
  void read(std::byte* destination) override { memory_.read(destination, *place_, bytes_); }
  const Location& place() const { return *place_; }

 private:
  Memory& memory_;
  int64_t bytes_;
  Allocation place_;
};

struct VulkanBinding final : Binding {
  std::unique_ptr<Recording> recording;
};

std::vector<Location> places(std::span<Buffer* const> buffers) {
  std::vector<Location> result;
  result.reserve(buffers.size());
  for (Buffer* buffer : buffers) result.push_back(static_cast<VulkanBuffer*>(buffer)->place());
  return result;
}

PortSizes port_sizes(const Graph& graph) {
  PortSizes sizes;
  for (const NodeId id : graph.inputs()) sizes.inputs.push_back(graph[id].bytes().fixed());
  for (const NodeId id : graph.outputs()) sizes.outputs.push_back(graph[id].bytes().fixed());
  return sizes;
}

class VulkanExecutable final : public Executable {
 public:
  VulkanExecutable(Device& device, Lowered lowered, const PortSizes& sizes)
      : context_(device.context),
        schedule_(device, std::move(lowered)),
        host_run_(device, schedule_, sizes) {}

  void run(HostInputs inputs, HostOutputs outputs) override { host_run_.run(inputs, outputs); }

  std::unique_ptr<Binding> bind(std::span<Buffer* const> inputs,
                                std::span<Buffer* const> outputs) override {
    Recorder recorder(context_);
    schedule_.record(recorder, {places(inputs), places(outputs)});
    auto binding = std::make_unique<VulkanBinding>();
    binding->recording = recorder.finish(context_.capabilities().unified_memory);
    return binding;
  }

  std::vector<StepProfile> profile(HostInputs inputs, HostOutputs outputs) override {
    const std::vector<double> seconds = host_run_.time(inputs, outputs);
    std::vector<StepProfile> rows;
    for (const Step& step : schedule_.plan().steps) {
      const Kernel& kernel = schedule_.kernel(step);
      rows.push_back({text("{} [{}]", kernel.name, kernel.variant), step.sources,
                      seconds[rows.size()], kernel.flops, step_bytes(step)});
    }
    return rows;
  }

  MemoryUse memory() const override {
    return {schedule_.weight_bytes(), schedule_.plan().arena_bytes, host_run_.staging_bytes()};
  }

  std::string describe() const override { return schedule_.describe(); }

 private:
  Context& context_;
  Schedule schedule_;
  HostRun host_run_;
};

class VulkanBackend final : public Backend {
 public:
  VulkanBackend(size_t index, bool debug) : device_(index, debug) {}

  const DeviceInfo& info() const override { return device_.context.adapter().info; }
  bool lost() const override { return device_.context.lost(); }
  bool has_native(const Node& node) const override { return has_kernel(node); }
  bool prefers_half_activations() const override { return true; }

  std::unique_ptr<Buffer> allocate(int64_t bytes) override {
    device_.context.require_alive();
    return std::make_unique<VulkanBuffer>(device_.memory, bytes);
  }

  std::optional<std::string> why_unsupported(const Graph& graph, NodeId id) const override {
    return why_no_kernel(graph, id, device_.context.capabilities());
  }

  Resizing resizing() const override { return Resizing::Never; }
  std::shared_ptr<Workspace> make_workspace() override { return nullptr; }

  std::shared_ptr<Compiled> compile(const Graph& graph, const CompileOptions& options,
                                    std::shared_ptr<Workspace> /*workspace*/) override {
    return compile_later([this, graph, options] { return build(graph, options); });
  }

  std::unique_ptr<Executable> build(const Graph& graph, const CompileOptions& options) {
    device_.context.require_alive();
    const Chooser choose = [&](const Plan& plan, const Step& step, size_t count) {
      return options.tune ? fastest_variant(device_, plan, step, count) : 0;
    };
    SizeValues none;
    const Plan plan = evaluate(make_plan(graph, plan_options()), none);
    return std::make_unique<VulkanExecutable>(
        device_, lower(plan, device_.context.capabilities(), choose), port_sizes(graph));
  }

  void run(std::span<Binding* const> bindings, int64_t times) override {
    Submitter submitter(device_.context);
    for (int64_t time = 0; time < times; ++time) {
      for (Binding* binding : bindings) {
        submitter.add(*static_cast<VulkanBinding*>(binding)->recording);
      }
    }
    submitter.finish();
  }

 private:
  Device device_;
};

}  // namespace

Discovery discover() {
  Discovery found;
  try {
    for (const Adapter& adapter : find_adapters(Instance::get(false))) {
      found.adapters.push_back(adapter.info);
    }
  } catch (const Error& error) {
    found.why_absent = error.what();
  }
  return found;
}

std::unique_ptr<Backend> open(size_t index, const DeviceOptions& options) {
  return std::make_unique<VulkanBackend>(index, options.debug);
}

}  // namespace dmlx::vulkan
