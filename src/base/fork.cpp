#include "base/fork.h"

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
