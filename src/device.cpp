#include "device.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <tuple>

#include "backends/host_buffer.h"
#include "backends/provider.h"
#include "base/fork.h"

namespace dmlx {
namespace {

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
  if (&provider == &host_provider()) return provider.discover();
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
  for (const Provider& provider : providers()) {
    const std::vector<DeviceInfo> adapters = discover(provider).adapters;
    const auto gpu = std::ranges::find_if(adapters, is_gpu);
    if (gpu != adapters.end())
      return {&provider, static_cast<size_t>(gpu - adapters.begin()), gpu->id};
  }
  return {&host_provider(), 0, std::string(host_provider().name)};
}

bool selects(std::string_view selector, size_t index, const DeviceInfo& info) {
  return selector == std::to_string(index) ||
         std::ranges::count(kTypeNames, std::pair(selector, info.type)) > 0;
}

const Provider& provider_named(std::string_view name, std::string_view spec) {
  std::string names;
  for (const Provider& provider : providers()) {
    if (provider.name == name) return provider;
    names += text("'{}', ", provider.name);
  }
  fail(ErrorKind::Value, "unknown device '{}': use {}or an id from dmlx.devices()", spec, names);
}

Adapter find_adapter(std::string_view spec) {
  if (spec.empty()) return best_adapter();
  const size_t colon = spec.find(':');
  const Provider* provider = &provider_named(spec.substr(0, colon), spec);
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

std::string request_key(std::string_view spec, const DeviceOptions& options) {
  std::string key =
      text("{} {} {} {} {} {}", spec, options.threads.value_or(0), options.debug,
           options.min_feature_level.value_or(""), options.metacommands, options.disabled);
  for (const Provider& provider : providers()) {
    if (!spec.empty() && !spec.starts_with(provider.name)) continue;
    for (const char* variable : provider.variables) {
      if (const char* value = std::getenv(variable)) key += text(" {}={}", variable, value);
    }
  }
  return key;
}

}  // namespace

std::vector<DeviceInfo> list_devices() {
  std::vector<DeviceInfo> devices;
  for (const Provider& provider : providers()) {
    std::ranges::move(discover(provider).adapters, std::back_inserter(devices));
  }
  std::ranges::stable_sort(devices, {}, [](const DeviceInfo& info) {
    return is_gpu(info) ? DeviceType::Discrete : info.type;
  });
  return devices;
}

std::map<std::string, std::string> absent_backends() {
  std::map<std::string, std::string> reasons;
  for (const Provider& provider : providers()) {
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
  const DeviceOptions relevant = adapter.provider->relevant(options);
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
  const int64_t bytes = element_count(shape) * item_size(dtype);
  auto buffer =
      std::make_shared<HostBuffer>(std::const_pointer_cast<std::byte>(std::move(memory)), bytes);
  return {std::move(device), dtype, std::move(shape), std::move(buffer)};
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
