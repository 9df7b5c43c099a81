// What the three libraries forward to. Each exports only its own functions, as the real ones do.
#pragma once

#include "directx.h"

#define STANDIN_EXPORT __attribute__((visibility("default")))

namespace standin {

STANDIN_EXPORT HRESULT create_factory(REFIID iid, void** factory);
STANDIN_EXPORT HRESULT create_device(IUnknown* adapter, D3D_FEATURE_LEVEL minimum, REFIID iid,
                                     void** device);
STANDIN_EXPORT HRESULT get_debug_interface(REFIID iid, void** debug);
STANDIN_EXPORT HRESULT create_dml_device(ID3D12Device* parent, DML_CREATE_DEVICE_FLAGS flags,
                                         DML_FEATURE_LEVEL minimum, REFIID iid, void** device);

}  // namespace standin
