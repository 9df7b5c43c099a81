// Shares loops among threads that spin briefly between loops, then sleep.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace dmlx {

// Memory that a later loop will read, a part for each of its items.
struct Upcoming {
  const std::byte* first = nullptr;
  int64_t parts = 0;
  int64_t part_bytes = 0;
};

class ThreadPool {
 public:
  // `thread` is below `threads()`, and is 0 for the caller. It must not throw.
  using Body = void (*)(const void* closure, int64_t item, int thread);

  // The caller of `run` counts as one. The others start with the first loop that needs them.
  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int threads() const { return threads_; }

  // Calls `body` for each item below `count`, checking for interrupts in between. Each thread
  // starts on its own consecutive share, so that successive loops find their data in its cache.
  // While another caller has the workers, this one does all of its items itself.
  // A thread that has to wait afterwards fetches the start of its share of `upcoming`.
  void run(int64_t count, Body body, const void* closure, const Upcoming& upcoming = {});

 private:
  class Team;
  Team& team();

  int threads_;
  std::atomic<Team*> team_ = nullptr;
};

}  // namespace dmlx
