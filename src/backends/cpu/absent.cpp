// Stands where the backend would be in a build that leaves it out.
#include "backends/backend.h"

namespace dmlx::cpu {

Discovery discover() { return {{}, "this build of dmlx has no cpu backend"}; }

std::unique_ptr<Backend> open(size_t /*index*/, const DeviceOptions& /*options*/) {
  throw Error(ErrorKind::Device, discover().why_absent);
}

}  // namespace dmlx::cpu
