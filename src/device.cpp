#include "device.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <tuple>

#include "base/fork.h"

namespace dmlx {
namespace {

struct Provider {
  const char* name;
  Discovery (*discover)();
  std::unique_ptr<Backend> (*open)(size_t, const DeviceOptions&);
};

// In the order of preference among devices of one class.
constexpr Provider kProviders[] = {
    {"directml", directml::discover, directml::open},
    {"vulkan", vulkan::discover, vulkan::open},
    {"cpu", cpu::discover, cpu::open},
};
constexpr const Provider* kCpu = &kProviders[2];

// A backend reads these when it opens, so a new value needs a new backend.
constexpr std::pair<const char*, const char*> kVariables[] = {
    {"directml", "DMLX_DIRECTML_PATH"}, {"directml", "DMLX_DIRECTML_MAX_BUFFER"},
    {"vulkan", "DMLX_VULKAN_DISABLE"},  {"cpu", "DMLX_CPU_ISA"},
    {"cpu", "DMLX_CPU_CACHE_BYTES"},
};

constexpr std::pair<std::string_view, DeviceType> kTypeNames[] = {
    {"discrete", DeviceType::Discrete}, {"integrated", DeviceType::Integrated},
    {"npu", DeviceType::Npu},           {"software", DeviceType::Software},
    {"warp", DeviceType::Software},
};

constexpr std::string_view kForkMessage =
    "a GPU cannot be used in a process that was forked after dmlx had loaded its driver: start "
    "workers with the 'spawn' or 'forkserver' method, or use Device('cpu')";

bool is_gpu(const DeviceInfo& info) { return info.type < DeviceType::Cpu; }

// A driver that has listed an adapter has threads and handles, which a fork does not copy.
Discovery discover(const Provider& provider) {
  static std::atomic<int> driver_generation = -1;
  if (&provider == kCpu) return provider.discover();
  if (driver_generation >= 0 && driver_generation != fork_generation()) {
    return {{}, std::string(kForkMessage)};
  }
  Discovery found = provider.discover();
  if (!found.adapters.empty()) driver_generation = fork_generation();
  return found;
}

struct Adapter {
  const Provider* provider;
  size_t index;
  std::string id;
};

Adapter best_adapter() {
  for (const Provider& provider : kProviders) {
    const std::vector<DeviceInfo> adapters = discover(provider).adapters;
    const auto gpu = std::ranges::find_if(adapters, is_gpu);
    if (gpu != adapters.end())
      return {&provider, static_cast<size_t>(gpu - adapters.begin()), gpu->id};
  }
  return {kCpu, 0, kCpu->name};
}

bool selects(std::string_view selector, size_t index, const DeviceInfo& info) {
  return selector == std::to_string(index) ||
         std::ranges::count(kTypeNames, std::pair(selector, info.type)) > 0;
}

Adapter find_adapter(std::string_view spec) {
  if (spec.empty()) return best_adapter();
  const size_t colon = spec.find(':');
  const Provider* provider = std::ranges::find(kProviders, spec.substr(0, colon), &Provider::name);
  require(provider != std::end(kProviders), ErrorKind::Value,
          "unknown device '{}': use 'cpu', 'vulkan' or 'directml', or an id such as 'vulkan:0'",
          spec);
  const Discovery found = discover(*provider);
  require(!found.adapters.empty(), ErrorKind::Device, "no {} device: {}", provider->name,
          found.why_absent);
  std::string choices;
  for (size_t i = 0; i < found.adapters.size(); ++i) {
    const DeviceInfo& info = found.adapters[i];
    if (colon == std::string_view::npos || selects(spec.substr(colon + 1), i, info)) {
      return {provider, i, info.id};
    }
    choices += text("{}{} ({})", i > 0 ? ", " : "", info.id, info.name);
  }
  fail(ErrorKind::Device, "there is no device '{}'; this machine has {}", spec, choices);
}

// The options that this provider reads, so that the others never split one adapter in two.
DeviceOptions options_for(const Provider& provider, DeviceOptions options) {
  if (&provider == kCpu) return {.threads = options.threads};
  options.threads.reset();
  return provider.open == directml::open
             ? options
             : DeviceOptions{.debug = options.debug, .disabled = options.disabled};
}

std::string request_key(std::string_view spec, const DeviceOptions& options) {
  std::string key =
      text("{} {} {} {} {} {}", spec, options.threads.value_or(0), options.debug,
           options.min_feature_level.value_or(""), options.metacommands, options.disabled);
  for (const auto& [backend, variable] : kVariables) {
    const char* value = std::getenv(variable);
    if (value == nullptr || !(spec.empty() || spec.starts_with(backend))) continue;
    key += text(" {}={}", variable, value);
  }
  return key;
}

}  // namespace

std::vector<DeviceInfo> list_devices() {
  std::vector<DeviceInfo> devices;
  for (const Provider& provider : kProviders) {
    std::ranges::move(discover(provider).adapters, std::back_inserter(devices));
  }
  std::ranges::stable_sort(devices, {}, [](const DeviceInfo& info) {
    return is_gpu(info) ? DeviceType::Discrete : info.type;
  });
  return devices;
}

std::map<std::string, std::string> absent_backends() {
  std::map<std::string, std::string> reasons;
  for (const Provider& provider : kProviders) {
    Discovery found = discover(provider);
    if (found.adapters.empty()) reasons.emplace(provider.name, std::move(found.why_absent));
  }
  return reasons;
}

bool Device::State::usable() const {
  return generation == fork_generation() || backend->info().type == DeviceType::Cpu;
}

Device::State::~State() {
  if (!usable()) std::ignore = backend.release();
}

Device::Device(const std::string& spec, const DeviceOptions& options) {
  constexpr int kMaxThreads = 1024;
  const int threads = options.threads.value_or(1);
  require(threads >= 1 && threads <= kMaxThreads, ErrorKind::Value,
          "Device: threads must be from 1 to {}, got {}", kMaxThreads, threads);

  // Never destroyed, as a daemon thread may still open a device while the process exits.
  static auto* const mutex = new ForkSafeMutex;
  static auto* const opened = new std::map<std::string, std::weak_ptr<State>>;
  const std::scoped_lock lock(*mutex);
  const auto find_open = [&](const std::string& key) -> std::shared_ptr<State> {
    const auto entry = opened->find(key);
    std::shared_ptr<State> state = entry == opened->end() ? nullptr : entry->second.lock();
    return state && state->usable() && !state->backend->lost() ? state : nullptr;
  };

  // Remembering the request as it was spelled saves asking the drivers again.
  const std::string request = request_key(spec, options);
  state_ = find_open(request);
  if (state_) return;
  const Adapter adapter = find_adapter(spec);
  const DeviceOptions relevant = options_for(*adapter.provider, options);
  const std::string key = request_key(adapter.id, relevant);
  state_ = find_open(key);
  if (!state_) {
    state_.reset(new State{adapter.provider->open(adapter.index, relevant), fork_generation()});
  }
  (*opened)[request] = (*opened)[key] = state_;
}

void Device::check_usable() const { require(state_->usable(), ErrorKind::Device, kForkMessage); }

Backend& Device::backend() const {
  check_usable();
  return *state_->backend;
}

bool Device::shares_memory_with(const Device& other) const {
  return state_ == other.state_ ||
         (info().type == DeviceType::Cpu && other.info().type == DeviceType::Cpu);
}

Tensor::Tensor(Device device, DType dtype, Shape shape)
    : device_(std::move(device)), dtype_(dtype), shape_(std::move(shape)) {
  check_shape(shape_, dtype_);
  buffer_ = device_.own(device_.backend().allocate(element_count(shape_) * item_size(dtype_)));
}

Tensor Tensor::over(Device device, DType dtype, Shape shape, ConstBytes memory) {
  Buffer* buffer = cpu::borrow(memory.get(), element_count(shape) * item_size(dtype)).release();
  return {std::move(device),
          dtype,
          std::move(shape),
          {buffer, [memory = std::move(memory)](Buffer* owned) { delete owned; }}};
}

Tensor Tensor::lent(Device device, DType dtype, Shape shape, const std::byte* values) {
  if (device.info().type == DeviceType::Cpu) {
    return over(std::move(device), dtype, std::move(shape), {ConstBytes(), values});
  }
  Tensor copy(std::move(device), dtype, std::move(shape));
  copy.buffer().write(values);
  return copy;
}

ConstBytes Tensor::on_host() const {
  if (std::byte* memory = buffer().host_memory()) return {buffer_, memory};
  Bytes copy = allocate_bytes(bytes());
  buffer().read(copy.get());
  return copy;
}

Buffer& Tensor::buffer() const {
  device_.check_usable();
  return *buffer_;
}

}  // namespace dmlx
