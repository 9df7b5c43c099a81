#include "base/bytes.h"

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

}  // namespace dmlx
