#include "backends/vulkan/parallel.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <vector>

namespace dmlx::vulkan {

void parallel_for(size_t count, size_t threads, const std::function<void(size_t)>& work,
                  const std::function<void()>& between, const std::function<void()>& meanwhile) {
  std::atomic<size_t> next = 0;
  const auto drain = [&](bool is_caller) {
    try {
      if (is_caller && meanwhile) meanwhile();
      for (size_t index = next++; index < count; index = next++) {
        work(index);
        if (is_caller) between();
      }
    } catch (...) {
      next = count;
      throw;
    }
  };
  static const size_t processors = std::thread::hardware_concurrency();
  std::vector<std::future<void>> helpers;  // each waits for its thread as it is destroyed
  for (size_t i = 1; i < std::min({count, threads, processors}); ++i) {
    // If the process may have no more threads, the helper is deferred and finds nothing left.
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, drain, false));
  }
  drain(true);
  for (auto& helper : helpers) helper.get();
}

}  // namespace dmlx::vulkan
