// The adapters that DXCore offers for machine learning (rules 1 to 5).
#pragma once

#include <vector>

#include "backends/device_info.h"
#include "backends/directml/libraries.h"

namespace dmlx::directml {

struct Adapter {
  Ref<IDXCoreAdapter> handle;
  uint64_t luid = 0;
  bool compute_only = false;
  DeviceInfo info;  // what is known before a device is made
};

// Best first: discrete and integrated GPUs, then NPUs, then WARP.
std::vector<Adapter> list_adapters(const Libraries& libraries);

}  // namespace dmlx::directml
