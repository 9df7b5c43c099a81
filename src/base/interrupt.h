// Lets the host application stop a long compile or run, and show its progress.
#pragma once

#include <cstddef>

namespace dmlx {

// Watches the calling thread's work for as long as it lives.
class Observer {
 public:
  Observer();
  virtual ~Observer();
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;

  virtual void poll() = 0;  // throws to abandon the work
  virtual void progress(size_t done, size_t total) = 0;

 private:
  Observer* outer_;
};

// Cheap enough to call between steps. Call these on the thread that entered the core, at points
// where any exception leaves the device usable.
void check_interrupt();
// For a loop whose turns take less time than that check does.
inline void check_interrupt_every(size_t turns, size_t turn) {
  if ((turn + 1) % turns == 0) check_interrupt();
}
void report_compile_progress(size_t done, size_t total);  // also checks for an interrupt

}  // namespace dmlx
