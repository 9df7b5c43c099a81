#include "entry/entry.h"

extern "C" STANDIN_EXPORT HRESULT D3D12CreateDevice(IUnknown* adapter, D3D_FEATURE_LEVEL minimum,
                                                    REFIID iid, void** device) {
  return standin::create_device(adapter, minimum, iid, device);
}

extern "C" STANDIN_EXPORT HRESULT D3D12GetDebugInterface(REFIID iid, void** debug) {
  return standin::get_debug_interface(iid, debug);
}
