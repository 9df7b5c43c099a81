#include "runtime/background.h"

#include <system_error>

#include "base/fork.h"
#include "base/interrupt.h"

namespace dmlx {
namespace {

std::atomic<bool> stopping = false;
std::atomic<int> running = 0;
std::atomic<int> running_in = 0;  // the fork generation that `running` counts for

class Cancellation final : public Observer {
 public:
  explicit Cancellation(const std::atomic<bool>& cancelled) : cancelled_(cancelled) {}

  void poll() override {
    if (cancelled_ || stopping) throw std::runtime_error("cancelled");
  }
  void progress(size_t /*done*/, size_t /*total*/) override {}

 private:
  const std::atomic<bool>& cancelled_;
};

}  // namespace

BackgroundWork::BackgroundWork(std::function<void()> work) {
  if (running_in.exchange(fork_generation()) != fork_generation()) running = 0;
  const auto finish = [this] {
    done_ = true;
    --running;
    running.notify_all();
  };
  ++running;
  try {
    thread_ = std::thread([this, finish, work = std::move(work)] {
      try {
        Cancellation cancellation(cancelled_);
        cancellation.poll();
        work();
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): as the header says
      }
      finish();
    });
  } catch (const std::system_error&) {
    finish();
  }
}

BackgroundWork::~BackgroundWork() {
  cancelled_ = true;
  if (thread_.joinable()) thread_.join();
}

void stop_background_work() {
  stopping = true;
  if (running_in != fork_generation()) return;
  for (int count = running; count > 0; count = running) running.wait(count);
}

}  // namespace dmlx
