// Compiling on another thread, while the caller goes on with what it has.
#pragma once

#include <atomic>
#include <functional>
#include <thread>

namespace dmlx {

// Destroying it interrupts the work, and waits for it.
class BackgroundWork {
 public:
  // What `work` throws is dropped: the caller only misses a faster way.
  explicit BackgroundWork(std::function<void()> work);
  ~BackgroundWork();
  BackgroundWork(const BackgroundWork&) = delete;
  BackgroundWork& operator=(const BackgroundWork&) = delete;

  bool done() const { return done_; }

 private:
  std::atomic<bool> cancelled_ = false;
  std::atomic<bool> done_ = false;
  std::thread thread_;
};

// Interrupts all such work, now and from now on, and waits for it. A driver's exit handlers must
// not run while another thread is inside it.
void stop_background_work();

}  // namespace dmlx
