// The DirectML backend as the run time sees it.
#include <algorithm>

#include "backends/directml/buffer.h"
#include "backends/directml/executable.h"
#include "backends/directml/lowering/lower.h"
#include "backends/provider.h"

namespace dmlx::directml {
namespace {

// The adapters of the latest discovery, by LUID, so that an index still means the same adapter
// when another has come or gone since.
class Discovered {
 public:
  void set(std::vector<uint64_t> luids) {
    const std::scoped_lock lock(mutex_);
    luids_ = std::move(luids);
  }
  std::optional<uint64_t> at(size_t index) {
    const std::scoped_lock lock(mutex_);
    return index < luids_.size() ? std::optional(luids_[index]) : std::nullopt;
  }

 private:
  std::mutex mutex_;
  std::vector<uint64_t> luids_;
};

Discovered& discovered() {
  static auto* const adapters = new Discovered;  // a thread may open a device during exit
  return *adapters;
}

std::string device_id(size_t index) { return text("directml:{}", index); }

DML_FEATURE_LEVEL parse_level(const std::string& name) {
  for (const DML_FEATURE_LEVEL level : kLevels) {
    if (level_name(level) == name) return level;
  }
  fail(ErrorKind::Value,
       "min_feature_level must be one of DirectML's, from '{}' to '{}', but is '{}'",
       level_name(kLevels.front()), level_name(kLevels.back()), name);
}

// A graph of fixed sizes is resized once, and so that can do all the work.
class CompiledLater final : public Compiled {
 public:
  explicit CompiledLater(std::function<std::unique_ptr<Executable>()> make)
      : make_(std::move(make)) {}

  std::unique_ptr<Executable> resize(SizeValues& /*values*/) override { return make_(); }

 private:
  std::function<std::unique_ptr<Executable>()> make_;
};

class DirectMLBackend final : public Backend {
 public:
  DirectMLBackend(const Libraries& libraries, const Adapter& adapter, const DeviceOptions& options)
      : gpu_(std::make_unique<Gpu>(libraries, adapter, options.debug)),
        metacommands_(options.metacommands && options.disabled != "metacommands") {}

  const Capabilities& capabilities() const { return gpu_->context.capabilities(); }
  const DeviceInfo& info() const override { return gpu_->context.info(); }
  bool lost() const override { return gpu_->context.lost(); }

  std::unique_ptr<Buffer> allocate(int64_t bytes) override {
    return std::make_unique<DeviceBuffer>(*gpu_, bytes);
  }

  bool has_native(const Node& node) const override { return has_operator(node, capabilities()); }
  bool has_quantized_product() const override { return capabilities().has_bytes(); }
  std::optional<std::string> why_unsupported(const Graph& graph, NodeId id) const override {
    return why_not_lowered(graph, id, capabilities());
  }
  HalfPolicy half_policy() const override {
    return capabilities().supports(DType::Float16) ? HalfPolicy::Operators : HalfPolicy::Weights;
  }

  Resizing resizing() const override { return Resizing::Never; }
  std::shared_ptr<Workspace> make_workspace() override { return nullptr; }

  std::shared_ptr<Compiled> compile(const Graph& graph, const CompileOptions& options,
                                    std::shared_ptr<Workspace> /*workspace*/) override {
    return std::make_shared<CompiledLater>(
        [this, graph, options] { return build(graph, options); });
  }

  std::unique_ptr<Executable> build(const Graph& graph, const CompileOptions& options) {
    const DML_EXECUTION_FLAGS flags =  // rule 95
        metacommands_ ? DML_EXECUTION_FLAG_NONE : DML_EXECUTION_FLAG_DISABLE_META_COMMANDS;
    return make_executable(*gpu_, graph, options.precision, flags);
  }

  void run(std::span<Binding* const> bindings, int64_t times) override {
    run_bindings(*gpu_, bindings, times);
  }

 private:
  std::unique_ptr<Gpu> gpu_;
  bool metacommands_;
};

// Only a device can tell its feature level, so each GPU is opened for a moment. An NPU is not: it
// is used only on request, and some of their drivers are faulty (rule 95).
Discovery discover() {
  Discovery found;
  std::vector<uint64_t> luids;
  std::string causes;
  try {
    const Libraries libraries;
    for (Adapter& adapter : list_adapters(libraries)) {
      adapter.info.id = device_id(luids.size());
      try {
        found.adapters.push_back(adapter.compute_only
                                     ? adapter.info
                                     : Context(libraries, adapter, /*debug=*/false).info());
      } catch (const Error& error) {
        if (error.kind() == ErrorKind::Device) {
          causes += text(causes.empty() ? "{}: {}" : "; {}: {}", adapter.info.name, error.what());
          continue;
        }
        // Passing trouble, such as a lack of memory, must not renumber the adapters.
        found.adapters.push_back(adapter.info);
      }
      luids.push_back(adapter.luid);
    }
  } catch (const Error& error) {
    causes = error.what();
  }
  if (luids.empty()) {
    found.why_absent =
        !causes.empty() ? causes : "no adapter has a Direct3D 12 driver: install your GPU's";
  }
  discovered().set(std::move(luids));
  return found;
}

std::unique_ptr<Backend> open(size_t index, const DeviceOptions& options) {
  const DML_FEATURE_LEVEL minimum = parse_level(options.min_feature_level.value_or("5_0"));
  const Libraries libraries;
  std::vector<Adapter> adapters = list_adapters(libraries);
  const std::optional<uint64_t> luid = discovered().at(index);
  const auto adapter = luid ? std::ranges::find(adapters, *luid, &Adapter::luid) : adapters.end();
  require(adapter != adapters.end(), ErrorKind::Device, "{} is no longer present",
          device_id(index));

  adapter->info.id = device_id(index);
  auto backend = std::make_unique<DirectMLBackend>(libraries, *adapter, options);
  const DML_FEATURE_LEVEL level = backend->capabilities().level;
  require(level >= minimum, ErrorKind::Device,
          "{} ({}) has feature level {}, and min_feature_level asks for {}", device_id(index),
          adapter->info.name, level_name(level), level_name(minimum));
  return backend;
}

DeviceOptions relevant(const DeviceOptions& options) {
  return {.debug = options.debug,
          .min_feature_level = options.min_feature_level,
          .metacommands = options.metacommands,
          .disabled = options.disabled};
}

}  // namespace

const Provider& provider() {
  static constexpr const char* kVariables[] = {"DMLX_DIRECTML_PATH", "DMLX_DIRECTML_MAX_BUFFER"};
  static constexpr Provider kProvider = {"directml", discover, open, relevant, kVariables};
  return kProvider;
}

}  // namespace dmlx::directml
