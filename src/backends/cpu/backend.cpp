// The CPU engine as the run time sees it.
#include "backends/cpu/convolution.h"
#include "backends/cpu/executable.h"
#include "backends/cpu/hardware.h"
#include "backends/host_buffer.h"
#include "backends/provider.h"
#include "base/interrupt.h"

namespace dmlx::cpu {
namespace {

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(std::optional<int> threads)
      : info_(describe_processor()),
        engine_{choose_kernels(),
                choose_quantized_kernel(choose_kernels()),
                choose_integer_kernels(choose_kernels()),
                choose_amx_kernels(choose_kernels()),
                core_cache_bytes(),
                ThreadPool(threads ? *threads : usable_cores())} {}

  const DeviceInfo& info() const override { return info_; }
  std::unique_ptr<Buffer> allocate(int64_t bytes) override {
    return std::make_unique<HostBuffer>(allocate_bytes(bytes), bytes);
  }

  bool has_native(const Node& node) const override {
    if (node.op == Op::GroupNorm) return false;
    if (node.op == Op::Conv2dWeights) return has_weight_gradient(node);
    return family(node.op) == Family::Elementwise || node.op == Op::Sort ||
           node.dtype != DType::Float64;
  }
  std::optional<std::string> why_unsupported(const Graph& /*graph*/, NodeId /*id*/) const override {
    return std::nullopt;
  }
  bool has_quantized_product() const override { return true; }
  bool merges_products() const override { return true; }
  HalfPolicy half_policy() const override { return HalfPolicy::Weights; }

  Resizing resizing() const override { return Resizing::Free; }
  std::shared_ptr<Workspace> make_workspace() override { return std::make_shared<HostWorkspace>(); }

  std::shared_ptr<Compiled> compile(const Graph& graph, const CompileOptions& options,
                                    std::shared_ptr<Workspace> workspace) override {
    return std::make_shared<CpuCompiled>(engine_, graph, options,
                                         std::static_pointer_cast<HostWorkspace>(workspace));
  }

  void run(std::span<Binding* const> bindings, int64_t times) override {
    for (int64_t turn = 0; turn < times; ++turn) {
      for (const Binding* binding : bindings) {
        const auto& bound = static_cast<const CpuBinding&>(*binding);
        bound.executable->run(bound.inputs, bound.outputs);
      }
      check_interrupt();
    }
  }

 private:
  DeviceInfo info_;
  Engine engine_;
};

Discovery discover() { return {{describe_processor()}, {}}; }

std::unique_ptr<Backend> open(size_t /*index*/, const DeviceOptions& options) {
  return std::make_unique<CpuBackend>(options.threads);
}

DeviceOptions relevant(const DeviceOptions& options) { return {.threads = options.threads}; }

}  // namespace

const Provider& provider() {
  static constexpr const char* kVariables[] = {"DMLX_CPU_ISA", "DMLX_CPU_VNNI", "DMLX_CPU_AMX",
                                               "DMLX_CPU_CACHE_BYTES"};
  static constexpr Provider kProvider = {"cpu", discover, open, relevant, kVariables};
  return kProvider;
}

}  // namespace dmlx::cpu
