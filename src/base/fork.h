// Tells a forked child from the process that made an object.
#pragma once

#include <atomic>
#include <mutex>

namespace dmlx {

// How many forks lie between the process that loaded dmlx and this one.
int fork_generation();

// A mutex that a forked child finds unlocked, as the thread that held it does not exist there.
class ForkSafeMutex {
 public:
  void lock();
  void unlock() { mutex_.unlock(); }

 private:
  static constexpr int kResetting = -1;

  std::atomic<int> generation_ = fork_generation();
  std::mutex mutex_;
};

}  // namespace dmlx
