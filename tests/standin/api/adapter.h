// The adapters that the stand-in poses as.
#pragma once

#include "api/object.h"

namespace standin {

enum class AdapterKind : uint8_t { Gpu, Npu, Warp };

struct AdapterModel {
  const char* description;
  AdapterKind kind;
  bool unified_memory;
  DML_FEATURE_LEVEL level;
  ULONG performance_rank;  // 0 is the best; it differs for each, and so serves as the LUID
};

class Adapter : public Object<IDXCoreAdapter> {
 public:
  explicit Adapter(const AdapterModel& model) : Object(nullptr), model(model) {}

  bool IsAttributeSupported(REFGUID attribute) override;
  bool IsPropertySupported(DXCoreAdapterProperty property) override;
  HRESULT GetProperty(DXCoreAdapterProperty property, size_t size, void* data) override;
  HRESULT GetPropertySize(DXCoreAdapterProperty property, size_t* size) override;

  const AdapterModel& model;
};

}  // namespace standin
