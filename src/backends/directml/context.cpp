#include "backends/directml/context.h"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstdio>
#include <cstdlib>

namespace dmlx::directml {
namespace {

constexpr int kWaitAttempts = 3;
constexpr std::chrono::milliseconds kShortestTimeout{200};

// The open contexts. Direct3D gives those of one adapter the same device (rule 97).
struct Registry {
  std::mutex mutex;
  std::vector<Context*> contexts;
};

Registry& registry() {
  static auto* const instance = new Registry;  // outlives devices that are dropped at exit
  return *instance;
}

// Below 4 GiB even after Direct3D has rounded it up (rule 70).
int64_t max_buffer_bytes() {
  constexpr int64_t kPage = D3D12_DEFAULT_RESOURCE_PLACEMENT_ALIGNMENT;
  constexpr int64_t kMost = (int64_t{1} << 32) - kPage;
  const char* setting = std::getenv("DMLX_DIRECTML_MAX_BUFFER");
  if (setting == nullptr || *setting == '\0') return kMost;
  const char* end = setting + std::char_traits<char>::length(setting);
  int64_t bytes = 0;
  require(std::from_chars(setting, end, bytes).ptr == end && bytes >= kPage, ErrorKind::Value,
          "DMLX_DIRECTML_MAX_BUFFER must be a number of bytes, at least {}, but is '{}'", kPage,
          setting);
  return std::min(bytes / kPage * kPage, kMost);
}

// What a slow device of each type does in about half a second, in floating-point operations.
double submission_budget(DeviceType type) {
  if (type == DeviceType::Software) return 1e9;
  return type == DeviceType::Discrete ? 5e11 : 5e10;
}

// The layers are optional parts of Windows, and each works without the other.
void report_missing_layer(const char* layer, const char* remedy) {
  std::fprintf(stderr, "dmlx: debug=True goes on without %s debug layer: %s\n", layer, remedy);
}

void enable_d3d12_debug_layer(const Libraries& libraries) {
  Ref<ID3D12Debug> layer;
  const auto get = [&](REFIID id, void** out) { return libraries.get_debug_interface(id, out); };
  if (SUCCEEDED(try_create(layer, get))) return layer->EnableDebugLayer();
  report_missing_layer("Direct3D's", "install Windows' Graphics Tools feature");
}

// A runtime that predates the query refuses it.
template <class Data>
std::optional<Data> d3d12_feature(ID3D12Device* device, D3D12_FEATURE feature) {
  Data data{};
  if (FAILED(device->CheckFeatureSupport(feature, &data, sizeof(data)))) return std::nullopt;
  return data;
}

template <class Data, class Query>
Data directml_feature(Context& context, DML_FEATURE feature, const Query& query) {
  Data data{};
  context.check(
      context.directml()->CheckFeatureSupport(feature, sizeof(query), &query, sizeof(data), &data),
      "IDMLDevice::CheckFeatureSupport");
  return data;
}

bool allows_custom_heaps(ID3D12Device* device, const Adapter& adapter) {
  if (!adapter.compute_only) return true;
  const auto options =
      d3d12_feature<D3D12_FEATURE_DATA_D3D12_OPTIONS19>(device, D3D12_FEATURE_D3D12_OPTIONS19);
  return options && options->ComputeOnlyCustomHeapSupported;
}

}  // namespace

Context::Context(const Libraries& libraries, const Adapter& adapter, bool debug)
    : info_(adapter.info), library_path_(libraries.directml.path()) {
  const std::scoped_lock lock(registry().mutex);
  // Asking also makes a context let go of a removed device, which would block a new one.
  const auto alive = std::ranges::count_if(registry().contexts, [](auto* c) { return !c->lost(); });
  if (debug && alive == 0) enable_d3d12_debug_layer(libraries);  // rule 98
  try {
    create_devices(libraries, adapter, debug);
  } catch (const Error& error) {
    // Here it is the adapter that is unsupported, and not a request.
    if (error.kind() != ErrorKind::Unsupported) throw;
    throw Error(ErrorKind::Device, error.what());
  }
  read_capabilities(adapter);
  create_queue();
  registry().contexts.push_back(this);
}

Context::~Context() {
  const std::scoped_lock lock(registry().mutex);
  std::erase(registry().contexts, this);
}

void Context::create_devices(const Libraries& libraries, const Adapter& adapter, bool debug) {
  d3d12_ = create<ID3D12Device>("D3D12CreateDevice", [&](REFIID id, void** out) {
    const auto at = [&](D3D_FEATURE_LEVEL level) {
      return libraries.create_d3d12_device(adapter.handle.get(), level, id, out);
    };
    if (!adapter.compute_only) return at(D3D_FEATURE_LEVEL_11_0);
    const HRESULT code = at(D3D_FEATURE_LEVEL_1_0_CORE);
    return SUCCEEDED(code) ? code : at(D3D_FEATURE_LEVEL_1_0_GENERIC);
  });
  directml_ = create<IDMLDevice1>("DMLCreateDevice1", [&](REFIID id, void** out) {
    if (debug) {
      const HRESULT code =
          libraries.create_directml_device(d3d12(), DML_CREATE_DEVICE_FLAG_DEBUG, id, out);
      if (code != DXGI_ERROR_SDK_COMPONENT_MISSING) return code;
      report_missing_layer("DirectML's",
                           "put the DirectML.Debug.dll of its version beside DirectML.dll");
    }
    return libraries.create_directml_device(d3d12(), DML_CREATE_DEVICE_FLAG_NONE, id, out);
  });
}

void Context::read_capabilities(const Adapter& adapter) {
  const DML_FEATURE_QUERY_FEATURE_LEVELS levels = {kLevels.size(), kLevels.data()};
  capabilities_.level =
      directml_feature<DML_FEATURE_DATA_FEATURE_LEVELS>(*this, DML_FEATURE_FEATURE_LEVELS, levels)
          .MaxSupportedFeatureLevel;
  require(capabilities_.level >= DML_FEATURE_LEVEL_5_0, ErrorKind::Device,
          "{} has feature level {}, and dmlx needs 5_0 (DirectML 1.8 or later)", library_path_,
          level_name(capabilities_.level));
  const auto has_type = [&](DML_TENSOR_DATA_TYPE type) {
    const DML_FEATURE_QUERY_TENSOR_DATA_TYPE_SUPPORT query = {type};
    return directml_feature<DML_FEATURE_DATA_TENSOR_DATA_TYPE_SUPPORT>(
               *this, DML_FEATURE_TENSOR_DATA_TYPE_SUPPORT, query)
               .IsSupported != 0;
  };
  for (int i = 0; i < kDTypeCount; ++i) {
    capabilities_.types[i] = has_type(storage_type(static_cast<DType>(i)));
  }
  capabilities_.nibbles = capabilities_.level >= DML_FEATURE_LEVEL_6_3 &&
                          has_type(DML_TENSOR_DATA_TYPE_INT4) &&
                          has_type(DML_TENSOR_DATA_TYPE_UINT4);
  capabilities_.max_buffer_bytes = max_buffer_bytes();
  capabilities_.submission_budget = submission_budget(info_.type);

  if (const auto memory =
          d3d12_feature<D3D12_FEATURE_DATA_ARCHITECTURE>(d3d12(), D3D12_FEATURE_ARCHITECTURE)) {
    info_.unified_memory = memory->UMA != 0;
    capabilities_.mappable_tensors =
        memory->UMA && memory->CacheCoherentUMA && allows_custom_heaps(d3d12(), adapter);
  }
  if (const auto waves =
          d3d12_feature<D3D12_FEATURE_DATA_D3D12_OPTIONS1>(d3d12(), D3D12_FEATURE_D3D12_OPTIONS1)) {
    info_.supports_subgroups = waves->WaveOps != 0;
    if (waves->WaveOps) info_.subgroup_size = waves->WaveLaneCountMin;
  }
  info_.feature_level = level_name(capabilities_.level);
  info_.supports_float16 = capabilities_.supports(DType::Float16);
  info_.max_allocation = capabilities_.max_buffer_bytes;
}

void Context::create_queue() {
  // One large operator on a small GPU can outlast the watchdog (rule 69).
  const D3D12_COMMAND_QUEUE_DESC queue = {D3D12_COMMAND_LIST_TYPE_COMPUTE,
                                          D3D12_COMMAND_QUEUE_PRIORITY_NORMAL,
                                          D3D12_COMMAND_QUEUE_FLAG_DISABLE_GPU_TIMEOUT, 0};
  queue_ = create<ID3D12CommandQueue>(
      "ID3D12Device::CreateCommandQueue",
      [&](REFIID id, void** out) { return d3d12_->CreateCommandQueue(&queue, id, out); });
  fence_ = create<ID3D12Fence>("ID3D12Device::CreateFence", [&](REFIID id, void** out) {
    return d3d12_->CreateFence(0, D3D12_FENCE_FLAG_NONE, id, out);
  });
  recorder_ = create<IDMLCommandRecorder>(
      "IDMLDevice::CreateCommandRecorder",
      [&](REFIID id, void** out) { return directml_->CreateCommandRecorder(id, out); });
}

Context::Lock Context::lock() {
  Lock lock(mutex_);
  if (lost_) throw_lost();
  return lock;
}

bool Context::lost() {
  // A thread that is using the device finds out by itself.
  if (const Lock lock(mutex_, std::try_to_lock); lock && !lost_) {
    if (const HRESULT reason = removal_reason(); FAILED(reason)) {
      lose("it was removed with " + code_name(reason));
    }
  }
  return lost_;
}

void Context::check(HRESULT code, std::string_view call) {
  if (SUCCEEDED(code)) return;
  const HRESULT reason = removal_reason();
  if (SUCCEEDED(reason) && !means_device_lost(code)) directml::check(code, call);
  lose(text("{} failed with {}", call, code_name(code)) +
       (FAILED(reason) && reason != code ? " because of " + code_name(reason) : ""));
  throw_lost();
}

void Context::check_not_removed(std::string_view call) {
  if (const HRESULT reason = removal_reason(); FAILED(reason)) {
    lose(text("{} ended in {}", call, code_name(reason)));
    throw_lost();
  }
}

void Context::execute(std::span<ID3D12CommandList* const> lists) {
  constexpr std::string_view kCall = "ID3D12CommandQueue::ExecuteCommandLists";
  for (ID3D12CommandList* list : lists) queue_->ExecuteCommandLists(1, &list);
  const auto [code, call] = wait_until_idle();
  // Throwing frees what the lists use, so a failed wait is first made good (rule 60).
  bool idle = SUCCEEDED(code);
  for (int attempt = 1; !idle && attempt < kWaitAttempts; ++attempt) {
    idle = SUCCEEDED(wait_until_idle().first);
  }
  if (!idle && SUCCEEDED(d3d12_->GetDeviceRemovedReason())) {
    lose(text("{} keeps failing with {}", call, code_name(code)), &Reference::leak);
    throw_lost();
  }
  check(code, call);
  if (fence_->GetCompletedValue() == UINT64_MAX)
    check(DXGI_ERROR_DEVICE_REMOVED, kCall);  // rule 68
  check_not_removed(kCall);
}

std::pair<HRESULT, std::string_view> Context::wait_until_idle() {
  const HRESULT code = queue_->Signal(fence_.get(), ++fence_value_);
  if (FAILED(code)) return {code, "ID3D12CommandQueue::Signal"};
  // On WSL a wait gives up with an error after ten seconds (rule 61). A true failure is prompt.
  while (true) {
    const auto start = std::chrono::steady_clock::now();
    const HRESULT waited = fence_->SetEventOnCompletion(fence_value_, nullptr);
    if (SUCCEEDED(waited) || std::chrono::steady_clock::now() - start < kShortestTimeout ||
        FAILED(removal_reason())) {
      return {waited, "ID3D12Fence::SetEventOnCompletion"};
    }
  }
}

void Context::track(const std::shared_ptr<Reference>& reference) {
  objects_.push_back(reference);
  if (objects_.size() <= sweep_size_) return;
  std::erase_if(objects_, [](const auto& object) { return object.expired(); });
  sweep_size_ = 2 * objects_.size() + 64;
}

HRESULT Context::removal_reason() const {
  const HRESULT reason = d3d12_.reference ? d3d12_->GetDeviceRemovedReason() : S_OK;
  return SUCCEEDED(reason) && directml_.reference ? directml_->GetDeviceRemovedReason() : reason;
}

// Programs and Tensors that the user still holds must not keep the removed device alive, or no new
// one could be made (rule 97).
void Context::lose(std::string cause, void (Reference::*let_go)()) {
  loss_cause_ = std::move(cause);
  lost_ = true;
  for (; !objects_.empty(); objects_.pop_back()) {
    if (const auto object = objects_.back().lock()) ((*object).*let_go)();
  }
}

void Context::throw_lost() const {
  fail(ErrorKind::DeviceLost,
       "directml: {} is lost: {}. Open a new Device and compile again; if that fails or hangs, "
       "restart the process",
       info_.name, loss_cause_);
}

}  // namespace dmlx::directml
