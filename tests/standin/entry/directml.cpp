#include "entry/entry.h"

// There is no DMLCreateDevice (rule 8).
extern "C" STANDIN_EXPORT HRESULT DMLCreateDevice1(ID3D12Device* parent,
                                                   DML_CREATE_DEVICE_FLAGS flags,
                                                   DML_FEATURE_LEVEL minimum, REFIID iid,
                                                   void** device) {
  return standin::create_dml_device(parent, flags, minimum, iid, device);
}
