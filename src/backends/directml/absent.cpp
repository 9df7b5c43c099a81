// Stands where the backend would be in a build that leaves it out.
#include "backends/provider.h"

namespace dmlx::directml {

const Provider& provider() {
  static constexpr Provider kProvider = {
      .name = "directml",
      .discover =
          [] {
            return Discovery{{},
                             "this build of dmlx has no DirectML backend: " DMLX_WHY_NO_DIRECTML};
          },
      .open = nullptr,  // there is no adapter to open
      .relevant = nullptr};
  return kProvider;
}

}  // namespace dmlx::directml
