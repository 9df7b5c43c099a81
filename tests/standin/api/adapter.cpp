#include "api/adapter.h"

#include <algorithm>
#include <cstring>

#include "entry/entry.h"

namespace standin {
namespace {

// Listed out of order (rule 2). The NPU outranks the integrated GPUs, since sorting does not
// separate NPUs from GPUs (rule 4).
constexpr AdapterModel kModels[] = {
    {"Stand-in WARP", AdapterKind::Warp, true, DML_FEATURE_LEVEL_6_4, 5},
    {"Stand-in unified 5_0", AdapterKind::Gpu, true, DML_FEATURE_LEVEL_5_0, 4},
    {"Stand-in NPU", AdapterKind::Npu, true, DML_FEATURE_LEVEL_6_4, 2},
    {"Stand-in discrete 5_0", AdapterKind::Gpu, false, DML_FEATURE_LEVEL_5_0, 1},
    {"Stand-in unified 6_4", AdapterKind::Gpu, true, DML_FEATURE_LEVEL_6_4, 3},
    {"Stand-in discrete 6_4", AdapterKind::Gpu, false, DML_FEATURE_LEVEL_6_4, 0},
};

// The NPU has only GENERIC_ML and the older GPUs only CORE_COMPUTE, so neither list is whole.
bool has_attribute(const AdapterModel& model, REFGUID attribute) {
  if (attribute == DXCORE_ADAPTER_ATTRIBUTE_D3D12_GENERIC_ML) {
    return model.level > DML_FEATURE_LEVEL_5_0;
  }
  return model.kind != AdapterKind::Npu &&
         (attribute == DXCORE_ADAPTER_ATTRIBUTE_D3D12_CORE_COMPUTE ||
          attribute == DXCORE_ADAPTER_ATTRIBUTE_D3D12_GRAPHICS);
}

template <class T>
std::string bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// Empty for a property that is not supported.
std::string property_bytes(const AdapterModel& model, DXCoreAdapterProperty property) {
  constexpr uint64_t kGiB = uint64_t{1} << 30;
  const bool warp = model.kind == AdapterKind::Warp;
  switch (property) {
    case DXCoreAdapterProperty::InstanceLuid:
      return bytes_of(LUID{model.performance_rank + 1, 0});
    case DXCoreAdapterProperty::DriverVersion:
      return bytes_of(uint64_t{0x0001'0002'0003'0004});
    case DXCoreAdapterProperty::DriverDescription:
      return {model.description, std::strlen(model.description) + 1};
    case DXCoreAdapterProperty::HardwareID:
      return bytes_of(DXCoreHardwareID{0x1414, warp ? 0x8c : model.performance_rank + 1, 0, 0});
    case DXCoreAdapterProperty::DedicatedAdapterMemory:
      return bytes_of(model.unified_memory ? 0 : 16 * kGiB);
    case DXCoreAdapterProperty::SharedSystemMemory:
      return bytes_of(8 * kGiB);
    case DXCoreAdapterProperty::IsHardware:
      return bytes_of(!warp);
    case DXCoreAdapterProperty::IsIntegrated:
      return bytes_of(model.unified_memory && !warp);
    default:
      return {};
  }
}

class AdapterList : public Object<IDXCoreAdapterList> {
 public:
  explicit AdapterList(std::span<const GUID> attributes) : Object(nullptr) {
    for (const AdapterModel& model : kModels) {
      if (std::ranges::all_of(attributes, [&](REFGUID one) { return has_attribute(model, one); })) {
        models_.push_back(&model);
      }
    }
  }

  uint32_t GetAdapterCount() override { return static_cast<uint32_t>(models_.size()); }

  HRESULT GetAdapter(uint32_t index, REFIID iid, void** adapter) override {
    return fallible("GetAdapter", [&] {
      require(index < models_.size(), 2, "there is no adapter ", index);
      return create<Adapter>(iid, adapter, *models_[index]);
    });
  }

  HRESULT Sort(uint32_t count, const DXCoreAdapterPreference* preferences) override {
    return fallible("Sort", [&] {
      require(count > 0 && preferences != nullptr, 4, "there is no preference");
      for (uint32_t i = count; i-- > 0;) {
        std::ranges::stable_sort(models_, {}, [&](const AdapterModel* model) -> int64_t {
          if (preferences[i] == DXCoreAdapterPreference::Hardware) {
            return model->kind == AdapterKind::Warp;
          }
          const int64_t rank = model->performance_rank;
          return preferences[i] == DXCoreAdapterPreference::HighPerformance ? rank : -rank;
        });
      }
      return S_OK;
    });
  }

 private:
  std::vector<const AdapterModel*> models_;
};

class Factory : public Object<IDXCoreAdapterFactory> {
 public:
  Factory() : Object(nullptr) {}

  HRESULT CreateAdapterList(uint32_t count, const GUID* attributes, REFIID iid,
                            void** list) override {
    return fallible("CreateAdapterList", [&] {
      require(count > 0 && attributes != nullptr, 2, "there is no attribute");
      return create<AdapterList>(iid, list, std::span(attributes, count));
    });
  }
};

}  // namespace

bool Adapter::IsAttributeSupported(REFGUID attribute) { return has_attribute(model, attribute); }

bool Adapter::IsPropertySupported(DXCoreAdapterProperty property) {
  return !property_bytes(model, property).empty();
}

HRESULT Adapter::GetProperty(DXCoreAdapterProperty property, size_t size, void* data) {
  return fallible("GetProperty", [&] {
    const std::string value = property_bytes(model, property);
    if (value.empty()) return DXGI_ERROR_UNSUPPORTED;
    require(size >= value.size(), kReference, "the property needs ", value.size(), " bytes");
    std::memset(data, 0, size);
    std::memcpy(data, value.data(), value.size());
    return S_OK;
  });
}

HRESULT Adapter::GetPropertySize(DXCoreAdapterProperty property, size_t* size) {
  return fallible("GetPropertySize", [&] {
    *size = property_bytes(model, property).size();
    return *size == 0 ? DXGI_ERROR_UNSUPPORTED : S_OK;
  });
}

HRESULT create_factory(REFIID iid, void** factory) {
  return fallible_call("DXCoreCreateAdapterFactory", nullptr,
                       [&] { return create<Factory>(iid, factory); });
}

}  // namespace standin
