// Finds DXCore, Direct3D 12 and DirectML at run time (rules 7 to 9).
#pragma once

#include "backends/directml/api.h"
#include "base/shared_library.h"

namespace dmlx::directml {

// Throws ErrorKind::Device, saying what is missing.
struct Libraries {
  Libraries();

  HRESULT create_adapter_factory(REFIID id, void** factory) const;
  HRESULT create_d3d12_device(IUnknown* adapter, D3D_FEATURE_LEVEL level, REFIID id,
                              void** device) const;
  HRESULT get_debug_interface(REFIID id, void** debug) const;
  HRESULT create_directml_device(ID3D12Device* parent, DML_CREATE_DEVICE_FLAGS flags, REFIID id,
                                 void** device) const;

  SharedLibrary dxcore;
  SharedLibrary d3d12;
  SharedLibrary directml;
};

}  // namespace dmlx::directml
