// How the run time finds and opens a backend. CMakeLists.txt in this folder lists the backends, and
// each one's folder defines `const Provider& provider()` in a namespace of the folder's name.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backends/backend.h"

namespace dmlx {

struct Discovery {
  std::vector<DeviceInfo> adapters;  // best first
  std::string why_absent;            // with no adapter: the cause, and what to install
};

struct Provider {
  std::string_view name;
  Discovery (*discover)();
  // `index` counts in the discovered adapters.
  std::unique_ptr<Backend> (*open)(size_t index, const DeviceOptions& options);
  // Keeps the options that `open` reads, so that the others never split one adapter in two.
  DeviceOptions (*relevant)(const DeviceOptions& options);
  // The environment variables that `open` reads. A new value needs a new backend.
  std::span<const char* const> variables = {};
};

// In the order of preference among devices of one class.
std::span<const Provider> providers();
// The one that is always there, and whose buffers are HostBuffers.
inline const Provider& host_provider() { return providers().back(); }

}  // namespace dmlx
