// Spreads compiles and uploads over short-lived threads.
#pragma once

#include <cstddef>
#include <functional>

namespace dmlx::vulkan {

// Calls `work` for each index below `count`, in ascending order of starting, on up to `threads`
// threads. The caller's is one of them, and calls `between` after each piece of its own. The first
// exception stops the rest from starting, and is thrown once all threads are done. The caller
// joins in only after `meanwhile`.
void parallel_for(size_t count, size_t threads, const std::function<void(size_t)>& work,
                  const std::function<void()>& between,
                  const std::function<void()>& meanwhile = {});

}  // namespace dmlx::vulkan
