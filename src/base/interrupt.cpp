#include "base/interrupt.h"

namespace dmlx {
namespace {

thread_local Observer* current = nullptr;

}  // namespace

Observer::Observer() : outer_(current) { current = this; }
Observer::~Observer() { current = outer_; }

void check_interrupt() {
  if (current != nullptr) current->poll();
}

void report_compile_progress(size_t done, size_t total) {
  if (current != nullptr) current->progress(done, total);
  check_interrupt();
}

}  // namespace dmlx
