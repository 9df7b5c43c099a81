#include "base/bytes.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

#include <algorithm>
#include <new>

#include "base/error.h"

namespace dmlx {

Bytes allocate_bytes(int64_t size) {
  static constexpr std::align_val_t kAlignment{kHostAlignment};
  void* memory = ::operator new(static_cast<size_t>(size), kAlignment, std::nothrow);
  require(memory != nullptr, ErrorKind::OutOfMemory, "cannot allocate {} bytes of host memory",
          size);
  return {static_cast<std::byte*>(memory),
          [](std::byte* block) { ::operator delete(block, kAlignment); }};
}

Bytes allocate_pages(int64_t size) {
// AddressSanitizer guards only the blocks that come from the heap.
#if defined(__linux__) && !defined(__SANITIZE_ADDRESS__)
  constexpr int64_t kLeastMapped = 128 << 10;
  constexpr int64_t kHugePage = 2 << 20;
  if (size >= kLeastMapped) {
    const int64_t huge_bytes = (size + kHugePage / 8) / kHugePage * kHugePage;
    const int64_t alignment = huge_bytes > 0 ? kHugePage : 1;
    const int64_t mapped = std::max(size, huge_bytes) + alignment - 1;
    void* block = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(block != MAP_FAILED, ErrorKind::OutOfMemory, "cannot allocate {} bytes of host memory",
            size);
    std::byte* first =
        static_cast<std::byte*>(block) + -reinterpret_cast<uintptr_t>(block) % alignment;
    if (huge_bytes > 0) madvise(first, huge_bytes, MADV_HUGEPAGE);
    return {first, [=](std::byte* /*first*/) { munmap(block, mapped); }};
  }
#endif
  return allocate_bytes(size);
}

}  // namespace dmlx
