// Stands where the backend would be in a build that leaves it out.
#include "backends/backend.h"

namespace dmlx::vulkan {

Discovery discover() { return {{}, "this build of dmlx has no vulkan backend"}; }

std::unique_ptr<Backend> open(size_t /*index*/, const DeviceOptions& /*options*/) {
  throw Error(ErrorKind::Device, discover().why_absent);
}

}  // namespace dmlx::vulkan
