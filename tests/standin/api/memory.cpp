#include "api/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <new>

#include "api/state.h"
#include "operators/tensor.h"

namespace standin {
namespace {

constexpr int64_t kChunkBytes = 4 << 20;

int poisoned_file() {
  static const int file = [] {
    std::vector<std::byte> chunk(kChunkBytes);
    poison(chunk.data(), kChunkBytes);
    const int created = memfd_create("standin-poison", MFD_CLOEXEC);
    if (write(created, chunk.data(), kChunkBytes) != kChunkBytes) throw std::bad_alloc();
    return created;
  }();
  return file;
}

std::byte* map_private(void* at, int64_t bytes, int flags, int file) {
  void* data =
      mmap(at, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE | flags, file, 0);
  if (data == MAP_FAILED) throw std::bad_alloc();
  return static_cast<std::byte*>(data);
}

}  // namespace

Memory::Memory(uint64_t bytes) : bytes_(static_cast<int64_t>(bytes)) {
  if (bytes_ > state().memory_limit - state().counters.live_bytes) throw std::bad_alloc();
  // Every chunk is a copy-on-write view of the same poisoned file.
  data_ = map_private(nullptr, bytes_, MAP_ANONYMOUS, -1);
  for (int64_t at = 0; at < bytes_; at += kChunkBytes) {
    map_private(data_ + at, std::min(kChunkBytes, bytes_ - at), MAP_FIXED, poisoned_file());
  }
  state().counters.live_bytes += bytes_;
}

Memory::~Memory() {
  munmap(data_, bytes_);
  state().counters.live_bytes -= bytes_;
}

}  // namespace standin
