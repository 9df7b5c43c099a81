// The Vulkan backend as the run time sees it.
#include <algorithm>
#include "backends/provider.h"

#include "backends/vulkan/driver/quirks.h"
#include "backends/vulkan/host_run.h"
#include "backends/vulkan/lowering/attention.h"
#include "backends/vulkan/tuner.h"
#include "passes/half_precision.h"

namespace dmlx::vulkan {
namespace {

class VulkanBuffer final : public Buffer {
 public:
  VulkanBuffer(Memory& memory, int64_t bytes)
      : memory_(memory), bytes_(bytes), place_(memory.allocate_tensor(bytes)) {}

  void write(const std::byte* source) override { memory_.write(*place_, source, bytes_); }
  void read(std::byte* destination) override { memory_.read(destination, *place_, bytes_); }
  const Location& place() const { return *place_; }

 private:
  Memory& memory_;
  int64_t bytes_;
  Allocation place_;
};

struct VulkanBinding final : Binding {
  Allocation arena;  // the workspace may move on to a larger one
  // Its own, so that the trips of a loop need not write them again.
  Allocation parameters;
  std::unique_ptr<Recording> setup;  // writes them; gone once it has run
  std::unique_ptr<Recording> recording;
};

std::vector<Location> places(std::span<Buffer* const> buffers) {
  std::vector<Location> result;
  result.reserve(buffers.size());
  for (Buffer* buffer : buffers) result.push_back(static_cast<VulkanBuffer*>(buffer)->place());
  return result;
}

class VulkanExecutable final : public Executable {
 public:
  VulkanExecutable(Schedule schedule, std::shared_ptr<DeviceWorkspace> workspace,
                   const PortSizes& sizes)
      : workspace_(std::move(workspace)),
        schedule_(std::move(schedule)),
        host_run_(schedule_, *workspace_, sizes) {
    workspace_->arena(schedule_.arena_bytes());  // so that a lack of memory shows at once
  }

  void run(HostInputs inputs, HostOutputs outputs) override { host_run_.run(inputs, outputs); }

  std::unique_ptr<Binding> bind(std::span<Buffer* const> inputs,
                                std::span<Buffer* const> outputs) override {
    Device& device = schedule_.kernels().device();
    Context& context = device.context;
    auto binding = std::make_unique<VulkanBinding>();
    binding->arena = workspace_->arena(schedule_.arena_bytes());
    Places all{places(inputs), places(outputs), *binding->arena};
    if (const std::span values = schedule_.parameters(); !values.empty()) {
      binding->parameters = device.memory.allocate(MemoryKind::Device, 4 * std::ssize(values));
      all.parameters = *binding->parameters;
      Recorder recorder(context);
      recorder.write(all.parameters, values);
      binding->setup = recorder.finish(false);
    }
    Recorder recorder(context);
    schedule_.record(recorder, all, schedule_.dispatches());
    const auto is_mapped = [](const Location& place) { return place.host != nullptr; };
    binding->recording = recorder.finish(std::ranges::any_of(all.outputs, is_mapped));
    return binding;
  }

  std::vector<StepProfile> profile(HostInputs inputs, HostOutputs outputs) override {
    const std::vector<double> seconds = host_run_.time(inputs, outputs);
    std::vector<StepProfile> rows;
    for (const Dispatch& dispatch : schedule_.dispatches()) {
      const Kernel& kernel = schedule_.kernel(dispatch);
      rows.push_back({text("{} [{}]", kernel.name, schedule_.variant(dispatch)),
                      kernel.step.sources, seconds[rows.size()], dispatch.flops, dispatch.bytes});
    }
    return rows;
  }

  MemoryUse memory() const override {
    return {schedule_.kernels().weight_bytes(), schedule_.arena_bytes(), host_run_.staging_bytes()};
  }

  std::string describe() const override { return schedule_.describe(); }

 private:
  std::shared_ptr<DeviceWorkspace> workspace_;
  Schedule schedule_;
  HostRun host_run_;
};

Lowered lower_graph(Device& device, const Graph& given, const CompileOptions& options) {
  const Graph graph = multiply_out_large_heads(given, device.context.capabilities());
  const Chooser choose = [&](const SymbolicPlan& plan, const SymbolicStep& step, size_t count) {
    return options.tune ? fastest_variant(device, plan, step, count) : 0;
  };
  const std::vector<Symbol> symbols = symbols_of(graph);
  return lower(make_plan(read_past_widening(graph), plan_options()),
               symbols.empty() ? 0 : symbols.back() + 1, device.context.capabilities(), choose);
}

class VulkanCompiled final : public Compiled {
 public:
  VulkanCompiled(Device& device, const Graph& graph, const CompileOptions& options,
                 std::shared_ptr<DeviceWorkspace> workspace)
      : kernels_(std::make_shared<KernelSet>(device, lower_graph(device, graph, options))),
        workspace_(std::move(workspace)) {
    for (const NodeId id : graph.inputs()) input_bytes_.push_back(graph[id].bytes());
    for (const NodeId id : graph.outputs()) output_bytes_.push_back(graph[id].bytes());
  }

  std::unique_ptr<Executable> resize(SizeValues& values) override {
    if (kernels_->is_general()) workspace_->expect_other_sizes();
    return std::make_unique<VulkanExecutable>(
        Schedule(kernels_, values), workspace_,
        PortSizes{values(input_bytes_), values(output_bytes_)});
  }

 private:
  std::shared_ptr<const KernelSet> kernels_;
  std::shared_ptr<DeviceWorkspace> workspace_;
  Sizes input_bytes_;
  Sizes output_bytes_;
};

class VulkanBackend final : public Backend {
 public:
  VulkanBackend(size_t index, const DeviceOptions& options)
      : device_(index, options.debug, options.disabled) {}

  const DeviceInfo& info() const override { return device_.context.adapter().info; }
  bool lost() const override { return device_.context.lost(); }
  bool has_native(const Node& node) const override { return has_kernel(node); }
  bool merges_products() const override { return true; }
  bool has_quantized_product() const override { return true; }
  HalfPolicy half_policy() const override { return HalfPolicy::Storage; }

  std::unique_ptr<Buffer> allocate(int64_t bytes) override {
    device_.context.require_alive();
    return std::make_unique<VulkanBuffer>(device_.memory, bytes);
  }

  std::optional<std::string> why_unsupported(const Graph& graph, NodeId id) const override {
    return why_no_kernel(graph, id, device_.context.capabilities());
  }

  Resizing resizing() const override { return Resizing::General; }
  std::shared_ptr<Workspace> make_workspace() override {
    return std::make_shared<DeviceWorkspace>(device_);
  }

  std::shared_ptr<Compiled> compile(const Graph& graph, const CompileOptions& options,
                                    std::shared_ptr<Workspace> workspace) override {
    device_.context.require_alive();
    return std::make_shared<VulkanCompiled>(device_, graph, options,
                                            std::static_pointer_cast<DeviceWorkspace>(workspace));
  }

  void run(std::span<Binding* const> bindings, int64_t times) override {
    Submitter submitter(device_.context);
    for (Binding* binding : bindings) {
      if (const auto& setup = static_cast<VulkanBinding*>(binding)->setup) submitter.add(*setup);
    }
    for (int64_t time = 0; time < times; ++time) {
      for (Binding* binding : bindings) {
        submitter.add(*static_cast<VulkanBinding*>(binding)->recording);
      }
    }
    submitter.finish();
    for (Binding* binding : bindings) static_cast<VulkanBinding*>(binding)->setup.reset();
  }

 private:
  Device device_;
};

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
  return std::make_unique<VulkanBackend>(index, options);
}

DeviceOptions relevant(const DeviceOptions& options) {
  return {.debug = options.debug, .disabled = options.disabled};
}

}  // namespace

const Provider& provider() {
  static constexpr const char* kVariables[] = {"DMLX_VULKAN_DISABLE", kEmulationVariable};
  static constexpr Provider kProvider = {"vulkan", discover, open, relevant, kVariables};
  return kProvider;
}

}  // namespace dmlx::vulkan
