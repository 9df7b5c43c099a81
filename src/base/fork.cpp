#include "base/fork.h"

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>

#ifndef _WIN32
#include <pthread.h>
#endif

namespace dmlx {
namespace {

int generation = 0;

#ifndef _WIN32
[[maybe_unused]] const int registered = pthread_atfork(nullptr, nullptr, [] { ++generation; });
#endif

}  // namespace

int fork_generation() { return generation; }

void skip_exit_handlers_in_children() {
#ifdef __GLIBC__
  const auto leave_if_forked = [](int status, void* registered_in) {
    if (reinterpret_cast<intptr_t>(registered_in) == generation) return;
    std::fflush(nullptr);
    std::_Exit(status);
  };
  on_exit(leave_if_forked, reinterpret_cast<void*>(intptr_t{generation}));
#endif
}

void ForkSafeMutex::lock() {
  for (int seen = generation_; seen != generation; seen = generation_) {
    if (seen != kResetting && generation_.compare_exchange_weak(seen, kResetting)) {
      std::construct_at(&mutex_);
      generation_ = generation;
    }
  }
  mutex_.lock();
}

}  // namespace dmlx
