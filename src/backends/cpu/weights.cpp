#include "backends/cpu/weights.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace dmlx::cpu {

Bytes allocate_pages(int64_t size) {
#ifdef __linux__
  constexpr int64_t kHugePage = 2 << 20;
  if (size >= kHugePage * 3 / 4) {
    const int64_t huge_bytes = (size + kHugePage / 4) / kHugePage * kHugePage;
    const int64_t mapped = std::max(size, huge_bytes) + kHugePage;
    void* block = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(block != MAP_FAILED, ErrorKind::OutOfMemory, "cannot allocate {} bytes of host memory",
            size);
    std::byte* first =
        static_cast<std::byte*>(block) + -reinterpret_cast<uintptr_t>(block) % kHugePage;
    madvise(first, huge_bytes, MADV_HUGEPAGE);
    return {first, [=](std::byte* /*first*/) { munmap(block, mapped); }};
  }
#endif
  return allocate_bytes(size);
}

}  // namespace dmlx::cpu
