#include "backends/vulkan/driver/driver_exit.h"

#include <cstdint>
#include <cstdio>
#include <cstdlib>

#if defined(__GLIBC__) && (defined(__x86_64__) || defined(__aarch64__))
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <span>

#include "base/fork.h"

namespace dmlx {
namespace {

#ifdef __x86_64__
constexpr uint8_t kReturnInstruction = 0xc3;
#else
constexpr uint32_t kReturnInstruction = 0xd65f03c0;
#endif

struct Drivers {
  ForkSafeMutex mutex;
  std::set<std::string, std::less<>> libraries;
};

// Never destroyed, since it is read during exit.
Drivers& drivers() {
  static auto* const all = new Drivers;
  return *all;
}

template <class Visit>
void for_each_library(Visit visit) {
  const auto forward = [](dl_phdr_info* library, size_t /*size*/, void* target) {
    (*static_cast<Visit*>(target))(*library);
    return 0;
  };
  dl_iterate_phdr(forward, &visit);
}

// Gives this process a copy of the code in which every function returns at once.
bool blank_out(uintptr_t address, size_t bytes) {
  using Instruction = std::remove_const_t<decltype(kReturnInstruction)>;
  const size_t lead = address % getpagesize();
  auto* code = reinterpret_cast<char*>(address);  // NOLINT(performance-no-int-to-ptr)
  if (mmap(code - lead, bytes + lead, PROT_READ | PROT_WRITE,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED) {
    return false;
  }
  std::fill_n(reinterpret_cast<Instruction*>(code), bytes / sizeof(Instruction),
              kReturnInstruction);
  __builtin___clear_cache(code, code + bytes);
  return mprotect(code - lead, bytes + lead, PROT_READ | PROT_EXEC) == 0;
}

// The C library has no way to withdraw a handler, and leaving early would skip everyone's. This one
// was registered after the drivers' own, so it runs before them.
void silence_drivers(int status, void* registered_in) {
  static bool silenced = false;
  if (silenced || reinterpret_cast<intptr_t>(registered_in) == fork_generation()) return;
  silenced = true;
  const std::scoped_lock lock(drivers().mutex);
  for_each_library([&](const dl_phdr_info& library) {
    if (!drivers().libraries.contains(library.dlpi_name)) return;
    for (const auto& segment : std::span(library.dlpi_phdr, library.dlpi_phnum)) {
      const bool is_code = segment.p_type == PT_LOAD && (segment.p_flags & PF_X) != 0;
      if (!is_code || blank_out(library.dlpi_addr + segment.p_vaddr, segment.p_memsz)) continue;
      // The system forbids new code, and the next handler could crash.
      std::fflush(nullptr);
      std::_Exit(status);
    }
  });
}

}  // namespace

DriverLoading::DriverLoading() {
  for_each_library([&](const dl_phdr_info& library) { loaded_before_.insert(library.dlpi_name); });
}

DriverLoading::~DriverLoading() {
  const std::scoped_lock lock(drivers().mutex);
  for_each_library([&](const dl_phdr_info& library) {
    if (!loaded_before_.contains(library.dlpi_name)) drivers().libraries.insert(library.dlpi_name);
  });
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  on_exit(silence_drivers, reinterpret_cast<void*>(intptr_t{fork_generation()}));
}

}  // namespace dmlx
#else
dmlx::DriverLoading::DriverLoading() = default;
dmlx::DriverLoading::~DriverLoading() = default;
#endif
