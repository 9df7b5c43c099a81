// Fetches weights from memory ahead of a kernel that reads them in order.
#pragma once

#include "backends/cpu/kernels/simd.h"

namespace dmlx::cpu::DMLX_ISA {

// The processor's own prefetcher keeps few lines of each page under way, too few to fill a core's
// path to memory. So each four pages are fetched side by side, a line from each in turn.
class Fetcher {
 public:
  static constexpr int64_t kLineBytes = 64;

  // For a reader that will be at `from`, and moves on by `pace` bytes for each `fetch`.
  DMLX_INLINE Fetcher(const void* from, int64_t pace)
      : position_(reinterpret_cast<uintptr_t>(from) + kLead), pace_(pace) {}

  // Keeps up with a pace of at most kBytes.
  template <int64_t kBytes>
  DMLX_INLINE void fetch() {
    constexpr uintptr_t kLines = kBytes <= kLineBytes ? 1 : kBytes / kLineBytes;
    static_assert(kPages % kLines == 0);
    const uintptr_t within = position_ % (kPages * kPageBytes);
    const uintptr_t page = within / kLineBytes & (kPages - kLines);
    const uintptr_t first = position_ - within + page * kPageBytes + within / kPages;
    DMLX_UNROLL
    for (uintptr_t i = 0; i < kLines; ++i) {
      __builtin_prefetch(reinterpret_cast<const void*>(first + i * kPageBytes), 0, 2);
    }
    position_ += pace_;
  }

  // For bytes that the reader passes outside its pace.
  template <int64_t kBytes>
  DMLX_INLINE void fetch_besides(int64_t bytes) {
    fetch<kBytes>();
    position_ += bytes - pace_;
  }

 private:
  static constexpr uintptr_t kPages = 4;
  static constexpr uintptr_t kPageBytes = 4096;
  // The last line of a first page is fetched three pages later than it would be in order.
  static constexpr uintptr_t kLead = (kPages - 1) * kPageBytes + 2048;

  uintptr_t position_;
  int64_t pace_;
};

}  // namespace dmlx::cpu::DMLX_ISA
