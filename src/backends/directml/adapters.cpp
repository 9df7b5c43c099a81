#include "backends/directml/adapters.h"

#include <algorithm>
#include <array>

namespace dmlx::directml {
namespace {

using Property = DXCoreAdapterProperty;

// DXCORE_ADAPTER_ATTRIBUTE_D3D12_*, which the header leaves to an import library.
constexpr GUID kGraphics = {
    0x0c9ece4d, 0x2f6e, 0x4f01, {0x8c, 0x96, 0xe8, 0x9e, 0x33, 0x1b, 0x47, 0xb1}};
constexpr GUID kCoreCompute = {
    0x248e2800, 0xa793, 0x4724, {0xab, 0xaa, 0x23, 0xa6, 0xde, 0x1b, 0xe0, 0x90}};
constexpr GUID kGenericMl = {
    0xb71b0d41, 0x1088, 0x422f, {0xa2, 0x7c, 0x02, 0x50, 0xb7, 0xd3, 0xa9, 0x88}};

template <class T>
std::optional<T> property(IDXCoreAdapter* adapter, Property which) {
  if (!adapter->IsPropertySupported(which)) return std::nullopt;
  T value{};
  check(adapter->GetProperty(which, sizeof(T), &value), "IDXCoreAdapter::GetProperty");
  return value;
}

std::string adapter_name(IDXCoreAdapter* adapter) {
  size_t size = 0;
  check(adapter->GetPropertySize(Property::DriverDescription, &size),
        "IDXCoreAdapter::GetPropertySize");
  std::vector<char> name(size + 1);
  check(adapter->GetProperty(Property::DriverDescription, size, name.data()),
        "IDXCoreAdapter::GetProperty");
  return name.data();
}

DeviceType adapter_type(IDXCoreAdapter* adapter, bool compute_only) {
  if (!property<bool>(adapter, Property::IsHardware).value_or(true)) return DeviceType::Software;
  if (compute_only) return DeviceType::Npu;
  const bool integrated = property<bool>(adapter, Property::IsIntegrated).value_or(false);
  return integrated ? DeviceType::Integrated : DeviceType::Discrete;
}

// Direct3D fixes these for every device of level 11_0.
void add_shader_limits(DeviceInfo& info) {
  constexpr int64_t kGroups = D3D12_CS_DISPATCH_MAX_THREAD_GROUPS_PER_DIMENSION;
  constexpr int64_t kTexels = D3D12_REQ_TEXTURE2D_U_OR_V_DIMENSION;
  info.max_work_group_size = D3D12_CS_THREAD_GROUP_MAX_THREADS_PER_GROUP;
  info.max_work_group_shape = {D3D12_CS_THREAD_GROUP_MAX_X, D3D12_CS_THREAD_GROUP_MAX_Y,
                               D3D12_CS_THREAD_GROUP_MAX_Z};
  info.max_work_group_count = {kGroups, kGroups, kGroups};
  info.local_memory = int64_t{4} * D3D12_CS_TGSM_REGISTER_COUNT;
  info.max_image_2d = {kTexels, kTexels};
}

DeviceInfo describe_adapter(IDXCoreAdapter* adapter, bool compute_only) {
  DeviceInfo info;
  info.backend = "directml";
  info.name = adapter_name(adapter);
  info.type = adapter_type(adapter, compute_only);
  if (const auto id = property<DXCoreHardwareID>(adapter, Property::HardwareID)) {
    info.vendor = vendor_name(id->vendorID);
  }
  if (const auto parts = property<std::array<uint16_t, 4>>(adapter, Property::DriverVersion)) {
    info.driver_version = text("{}.{}.{}.{}", (*parts)[3], (*parts)[2], (*parts)[1], (*parts)[0]);
  }
  const bool discrete = info.type == DeviceType::Discrete;
  info.total_memory = property<int64_t>(
      adapter, discrete ? Property::DedicatedAdapterMemory : Property::SharedSystemMemory);
  if (!compute_only) add_shader_limits(info);
  return info;
}

void add_adapters(IDXCoreAdapterFactory* factory, const GUID& attribute,
                  std::vector<Adapter>& adapters) {
  Ref<IDXCoreAdapterList> list;
  const auto make_list = [&](REFIID id, void** out) {
    return factory->CreateAdapterList(1, &attribute, id, out);
  };
  check(try_create(list, make_list), "IDXCoreAdapterFactory::CreateAdapterList");
  constexpr std::array kOrder = {DXCoreAdapterPreference::Hardware,
                                 DXCoreAdapterPreference::HighPerformance};
  check(list->Sort(kOrder.size(), kOrder.data()), "IDXCoreAdapterList::Sort");

  for (uint32_t i = 0; i < list->GetAdapterCount(); ++i) {
    Adapter adapter;
    const auto get = [&](REFIID id, void** out) { return list->GetAdapter(i, id, out); };
    check(try_create(adapter.handle, get), "IDXCoreAdapterList::GetAdapter");
    check(adapter.handle->GetProperty(Property::InstanceLuid, &adapter.luid),
          "IDXCoreAdapter::GetProperty");
    if (std::ranges::count(adapters, adapter.luid, &Adapter::luid) > 0) continue;
    adapter.compute_only = !adapter.handle->IsAttributeSupported(kGraphics);
    adapter.info = describe_adapter(adapter.handle.get(), adapter.compute_only);
    adapters.push_back(std::move(adapter));
  }
}

}  // namespace

std::vector<Adapter> list_adapters(const Libraries& libraries) {
  Ref<IDXCoreAdapterFactory> factory;
  const auto make = [&](REFIID id, void** out) {
    return libraries.create_adapter_factory(id, out);
  };
  check(try_create(factory, make), "DXCoreCreateAdapterFactory");

  std::vector<Adapter> adapters;
  add_adapters(factory.get(), kCoreCompute, adapters);
  add_adapters(factory.get(), kGenericMl, adapters);
  std::ranges::stable_sort(adapters, {}, [](const Adapter& adapter) { return adapter.info.type; });
  return adapters;
}

}  // namespace dmlx::directml
