#include "base/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <system_error>
#include <thread>
#include <vector>

#include "base/bytes.h"
#include "base/fork.h"
#include "base/interrupt.h"

namespace dmlx {
namespace {

// Long enough to bridge the Python between two calls; waking a sleeper takes about 50 us.
constexpr auto kSpinTime = std::chrono::microseconds(400);

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

int64_t share_start(int64_t count, int64_t thread, int64_t threads) {
  return ceil_div(count * thread, threads);
}

// What one thread does while it waits.
class Waiter {
 public:
  void expect(const Upcoming& upcoming, int64_t thread, int64_t threads) {
    const int64_t begin = share_start(upcoming.parts, thread, threads);
    const std::byte* first = upcoming.first + begin * upcoming.part_bytes;
    if (first == first_) return;
    const int64_t parts = share_start(upcoming.parts, thread + 1, threads) - begin;
    first_ = first;
    fetched_ = 0;
    bytes_ = std::min(parts * upcoming.part_bytes, kMostBytes);
  }

  template <class Condition>
  bool spin_until(const Condition& holds) {
    for (; fetched_ < bytes_; fetched_ += kPages * kLineBytes) {
      if (holds()) return true;
      const int64_t within = fetched_ % (kPages * kPageBytes);
      for (int64_t page = 0; page < kPages; ++page) {
        __builtin_prefetch(first_ + (fetched_ - within) + page * kPageBytes + within / kPages, 0,
                           2);
      }
    }
    if (holds()) return true;
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    while (std::chrono::steady_clock::now() < deadline) {
      for (int i = 0; i < 32; ++i) {
        if (holds()) return true;
        relax();
      }
    }
    return false;
  }

 private:
  static constexpr int64_t kMostBytes = 192 << 10;  // fits any second-level cache
  static constexpr int64_t kPages = 4;              // arrive faster side by side than in turn
  static constexpr int64_t kPageBytes = 4096;
  static constexpr int64_t kLineBytes = 64;

  const std::byte* first_ = nullptr;
  int64_t fetched_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace

// A worker joins a loop only while it is open, and the caller waits only for those that joined, so
// a worker that is asleep or has no core delays nobody.
class ThreadPool::Team {
 public:
  explicit Team(int threads) : shares_(threads) {
    workers_.reserve(threads - 1);
    try {
      for (int thread = 1; thread < threads; ++thread) {
        workers_.emplace_back([this, thread] { serve(thread); });
      }
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
      // The process may have no more threads. The others take the missing ones' shares.
    }
  }

  ~Team() {
    stopping_ = true;
    epoch_.fetch_add(1);
    wake(work_posted_);
    for (std::thread& worker : workers_) worker.join();
  }

  // Only the forking thread exists in a child, so an inherited team can be neither used nor joined.
  bool inherited() const { return generation_ != fork_generation(); }

  bool try_run(int64_t count, Body body, const void* closure, const Upcoming& upcoming) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    upcoming_ = upcoming;
    open(count, body, closure);
    try {
      work(0);
    } catch (...) {
      for (Share& share : shares_) share.assign(0, 0);
      close();
      throw;
    }
    close();
    return true;
  }

 private:
  // Its owner takes items from the front, and the others from the back, which disturbs it least.
  class alignas(64) Share {
   public:
    void assign(uint64_t begin, uint64_t end) {
      range_.store(end << 32 | begin, std::memory_order_relaxed);
    }

    std::optional<int64_t> take(bool from_front) {
      uint64_t range = range_.load(std::memory_order_relaxed);
      while (true) {
        const auto begin = static_cast<uint32_t>(range);
        const auto end = static_cast<uint32_t>(range >> 32);
        if (begin == end) return std::nullopt;
        const uint64_t rest = from_front ? range + 1 : range - (uint64_t{1} << 32);
        if (range_.compare_exchange_weak(range, rest, std::memory_order_relaxed))
          return from_front ? begin : end - 1;
      }
    }

   private:
    std::atomic<uint64_t> range_ = 0;
  };

  static constexpr uint32_t kOpen = 1U << 31;

  void open(int64_t count, Body body, const void* closure) {
    body_ = body;
    closure_ = closure;
    const auto threads = std::ssize(shares_);
    for (int64_t thread = 0; thread < threads; ++thread) {
      shares_[thread].assign(share_start(count, thread, threads),
                             share_start(count, thread + 1, threads));
    }
    members_.store(kOpen, std::memory_order_release);
    epoch_.fetch_add(1);
    if (sleepers_ > 0) wake(work_posted_);
  }

  void close() {
    members_.fetch_and(~kOpen);
    const auto all_left = [this] { return members_ == 0; };
    Waiter waiter;
    waiter.expect(upcoming_, 0, std::ssize(shares_));
    if (!waiter.spin_until(all_left)) {
      std::unique_lock lock(mutex_);
      caller_sleeps_ = true;
      work_done_.wait(lock, all_left);
      caller_sleeps_ = false;
    }
    busy_.store(false, std::memory_order_release);
  }

  void wake(std::condition_variable& sleepers) {
    const std::scoped_lock lock(mutex_);
    sleepers.notify_all();
  }

  void work(int thread) {
    for (size_t turn = 0; turn < shares_.size(); ++turn) {
      Share& share = shares_[(thread + turn) % shares_.size()];
      while (const auto item = share.take(turn == 0)) {
        body_(closure_, *item, thread);
        if (thread == 0) check_interrupt();
      }
    }
  }

  bool join() {
    uint32_t members = members_.load(std::memory_order_relaxed);
    while ((members & kOpen) != 0) {
      if (members_.compare_exchange_weak(members, members + 1)) return true;
    }
    return false;
  }

  void serve(int thread) {
    uint64_t seen = 0;
    Waiter waiter;
    const auto posted = [&] { return epoch_ != seen; };
    while (true) {
      if (!waiter.spin_until(posted)) {
        std::unique_lock lock(mutex_);
        ++sleepers_;
        work_posted_.wait(lock, posted);
        --sleepers_;
      }
      seen = epoch_;
      if (stopping_) return;
      if (!join()) continue;
      waiter.expect(upcoming_, thread, std::ssize(shares_));
      work(thread);
      if (members_.fetch_sub(1) == 1 && caller_sleeps_) wake(work_done_);
    }
  }

  std::atomic<uint64_t> epoch_ = 0;
  std::atomic<uint32_t> members_ = 0;  // the workers inside the loop, and kOpen
  Body body_ = nullptr;
  const void* closure_ = nullptr;
  Upcoming upcoming_;
  std::vector<Share> shares_;
  std::atomic<int> sleepers_ = 0;
  std::atomic<bool> caller_sleeps_ = false;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> busy_ = false;
  int generation_ = fork_generation();
  std::mutex mutex_;
  std::condition_variable work_posted_;
  std::condition_variable work_done_;
  std::vector<std::thread> workers_;
};

ThreadPool::ThreadPool(int threads) : threads_(threads) {}

ThreadPool::~ThreadPool() {
  const Team* team = team_;
  if (team != nullptr && !team->inherited()) delete team;
}

ThreadPool::Team& ThreadPool::team() {
  Team* current = team_;
  if (current != nullptr && !current->inherited()) return *current;
  auto fresh = std::make_unique<Team>(threads_);
  return team_.compare_exchange_strong(current, fresh.get()) ? *fresh.release() : *current;
}

void ThreadPool::run(int64_t count, Body body, const void* closure, const Upcoming& upcoming) {
  if (count > 1 && count <= UINT32_MAX && threads_ > 1 &&
      team().try_run(count, body, closure, upcoming))
    return;
  for (int64_t item = 0; item < count; ++item) {
    if (item > 0) check_interrupt();
    body(closure, item, 0);
  }
}

}  // namespace dmlx
