// Stands where the backend would be in a build that leaves it out.
#include "backends/backend.h"

namespace dmlx::directml {

Discovery discover() {
  return {{}, "this build of dmlx has no DirectML backend: " DMLX_WHY_NO_DIRECTML};
}

std::unique_ptr<Backend> open(size_t /*index*/, const DeviceOptions& /*options*/) {
  throw Error(ErrorKind::Device, discover().why_absent);
}

}  // namespace dmlx::directml
