// Keeps a GPU driver's exit handlers from running in a forked child.
//
// They do not expect a fork. Mesa's join threads that the child lacks. NVIDIA's tear down what it
// shares with its parent: the child crashes, and the parent later hangs.
#pragma once

#include <set>
#include <string>

namespace dmlx {

// The libraries that are loaded while one of these lives count as a driver's. A child forked later
// exits without running their code, and with every other handler as usual. Needs glibc.
class DriverLoading {
 public:
  DriverLoading();
  ~DriverLoading();
  DriverLoading(const DriverLoading&) = delete;
  DriverLoading& operator=(const DriverLoading&) = delete;

 private:
  std::set<std::string> loaded_before_;
};

}  // namespace dmlx
