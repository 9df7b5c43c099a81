#include "backends/vulkan/driver/memory.h"

#include <algorithm>
#include <cstring>
#include <thread>

#include "backends/vulkan/driver/commands.h"
#include "base/bytes.h"
#include "base/error.h"

namespace dmlx::vulkan {
namespace {

constexpr int64_t kStagingBytes = int64_t{16} << 20;
constexpr int64_t kPieceBytes = int64_t{64} << 10;
constexpr int64_t kLeastSharedBytes = int64_t{256} << 10;
constexpr int kMostCopiers = 8;  // more only queue for the memory bus

int copier_count() {
  return std::clamp(static_cast<int>(std::thread::hardware_concurrency() / 2), 1, kMostCopiers);
}

}  // namespace

Memory::Memory(Context& context)
    : context_(context),
      device_(context, MemoryKind::Device),
      host_(context, MemoryKind::Host),
      readback_(context, MemoryKind::Readback),
      mapped_(context, MemoryKind::Mapped),
      copiers_(copier_count()) {}

// One core copies at a fraction of the bus's speed.
void Memory::copy_on_host(std::byte* destination, const std::byte* source, int64_t bytes) {
  if (bytes < kLeastSharedBytes || copiers_.threads() == 1) {
    std::copy_n(source, bytes, destination);
    return;
  }
  const auto copy = [&](int64_t start) {
    std::memcpy(destination + start, source + start, std::min(kPieceBytes, bytes - start));
  };
  copiers_.run(
      ceil_div(bytes, kPieceBytes),
      [](const void* closure, int64_t piece, int /*thread*/) {
        (*static_cast<decltype(&copy)>(closure))(piece* kPieceBytes);
      },
      &copy);
}

// Reading uncached memory is many times slower, and some of Intel's GPUs have no cached memory
// that is also coherent. Elsewhere one heap serves both directions.
MemoryKind Memory::heap_for(MemoryKind kind) const {
  const bool is_shared = kind == MemoryKind::Readback && has_coherent_cache(context_.adapter());
  return is_shared ? MemoryKind::Host : kind;
}

Allocation Memory::allocate(MemoryKind kind, int64_t bytes) {
  if (kind == MemoryKind::Device) return device_.allocate(bytes);
  if (kind == MemoryKind::Mapped) return mapped_.allocate(bytes);
  return (heap_for(kind) == MemoryKind::Host ? host_ : readback_).allocate(bytes);
}

Allocation Memory::allocate_tensor(int64_t bytes) {
  constexpr int64_t kMostMappedBytes = 256;  // the host's reads each cross the bus
  if (bytes <= kMostMappedBytes && has_mapped_memory(context_.adapter())) {
    try {
      return allocate(MemoryKind::Mapped, bytes);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::OutOfMemory) throw;
    }
  }
  return allocate(MemoryKind::Device, bytes);
}

void Memory::through_staging(MemoryKind kind, int64_t bytes, const Transfer& transfer) {
  const std::scoped_lock lock(staging_mutex_);
  Allocation& staging = staging_[heap_for(kind)];
  if (!staging) staging = allocate(kind, kStagingBytes);
  for (int64_t start = 0; start < bytes; start += kStagingBytes) {
    transfer(*staging, start, std::min(kStagingBytes, bytes - start));
  }
}

void Memory::copy_on_device(const Location& destination, const Location& source, int64_t bytes) {
  Recorder recorder(context_);
  recorder.copy(source, destination, bytes);
  execute(context_, *recorder.finish(destination.host != nullptr));
}

void Memory::write(const Location& destination, const std::byte* source, int64_t bytes) {
  context_.require_alive();
  if (destination.host) return copy_on_host(destination.host, source, bytes);
  through_staging(MemoryKind::Host, bytes,
                  [&](const Location& staging, int64_t start, int64_t size) {
                    copy_on_host(staging.host, source + start, size);
                    copy_on_device(destination + start, staging, size);
                  });
}

void Memory::read(std::byte* destination, const Location& source, int64_t bytes) {
  context_.require_alive();
  if (source.incoherent && bytes > 0) {
    // No driver's nonCoherentAtomSize is above kAlignment.
    const VkMappedMemoryRange range{.sType = VK_STRUCTURE_TYPE_MAPPED_MEMORY_RANGE,
                                    .memory = source.incoherent,
                                    .offset = static_cast<VkDeviceSize>(source.offset),
                                    .size = static_cast<VkDeviceSize>(round_up(bytes, kAlignment))};
    context_.check(context_.vk().InvalidateMappedMemoryRanges(context_.device(), 1, &range),
                   "vkInvalidateMappedMemoryRanges");
  }
  if (source.host) return copy_on_host(destination, source.host, bytes);
  through_staging(MemoryKind::Readback, bytes,
                  [&](const Location& staging, int64_t start, int64_t size) {
                    copy_on_device(staging, source + start, size);
                    read(destination + start, staging, size);
                  });
}

}  // namespace dmlx::vulkan
