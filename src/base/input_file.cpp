#include "base/input_file.h"

#ifdef _WIN32
#include <io.h>
#include <windows.h>
#else
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#endif

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/error.h"

namespace dmlx {
namespace {

constexpr size_t kLongestRead = 1 << 30;

#ifdef _WIN32
int duplicate(int descriptor) { return _dup(descriptor); }
void release(int descriptor) { _close(descriptor); }
int last_error() { return static_cast<int>(GetLastError()); }
HANDLE handle_of(int descriptor) { return reinterpret_cast<HANDLE>(_get_osfhandle(descriptor)); }
int64_t joined(DWORD high, DWORD low) { return static_cast<int64_t>(uint64_t{high} << 32 | low); }
#else
int duplicate(int descriptor) { return fcntl(descriptor, F_DUPFD_CLOEXEC, 0); }
void release(int descriptor) { close(descriptor); }
int last_error() { return errno; }
int64_t nanoseconds(const timespec& time) {
  return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec);
}
#endif

[[noreturn]] void fail_to_read(const std::string& name) {
  const std::string reason = std::system_category().message(last_error());
  fail(ErrorKind::Value, "cannot read {}: {}", name, reason);
}

}  // namespace

InputFile::InputFile(int descriptor, std::string name)
    : name_(std::move(name)), descriptor_(descriptor), opened_(status()) {
  descriptor_ = duplicate(descriptor);
  if (descriptor_ < 0) fail_to_read(name_);
}

InputFile::~InputFile() { release(descriptor_); }

Fingerprint InputFile::identity() const {
  return Fingerprint().with("file").with(opened_.size).with(opened_.written).with(opened_.identity);
}

void InputFile::read(int64_t offset, std::span<std::byte> to) const {
  while (!to.empty()) {
    const int64_t count = read_some(offset, to.first(std::min(to.size(), kLongestRead)));
    if (count == 0) break;
    offset += count;
    to = to.subspan(count);
  }
  const Status now = status();
  require(to.empty() && now.size == opened_.size && now.written == opened_.written,
          ErrorKind::Value, "{} has changed since the model was loaded from it: load it again",
          name_);
}

#ifdef _WIN32

InputFile::Status InputFile::status() const {
  BY_HANDLE_FILE_INFORMATION x;
  if (GetFileInformationByHandle(handle_of(descriptor_), &x) == 0) fail_to_read(name_);
  return {joined(x.nFileSizeHigh, x.nFileSizeLow),
          joined(x.ftLastWriteTime.dwHighDateTime, x.ftLastWriteTime.dwLowDateTime),
          {x.dwVolumeSerialNumber, joined(x.nFileIndexHigh, x.nFileIndexLow),
           joined(x.ftCreationTime.dwHighDateTime, x.ftCreationTime.dwLowDateTime)}};
}

int64_t InputFile::read_some(int64_t offset, std::span<std::byte> to) const {
  OVERLAPPED place = {};
  place.Offset = static_cast<DWORD>(offset);
  place.OffsetHigh = static_cast<DWORD>(offset >> 32);
  DWORD count = 0;
  const auto size = static_cast<DWORD>(to.size());
  if (ReadFile(handle_of(descriptor_), to.data(), size, &count, &place) == 0 &&
      GetLastError() != ERROR_HANDLE_EOF) {
    fail_to_read(name_);
  }
  return count;
}

#else

InputFile::Status InputFile::status() const {
  struct stat x = {};
  if (fstat(descriptor_, &x) != 0) fail_to_read(name_);
#ifdef __APPLE__
  const std::array times = {x.st_mtimespec, x.st_ctimespec};
#else
  const std::array times = {x.st_mtim, x.st_ctim};
#endif
  return {x.st_size,
          nanoseconds(times[0]),
          {static_cast<int64_t>(x.st_dev), static_cast<int64_t>(x.st_ino), nanoseconds(times[1])}};
}

int64_t InputFile::read_some(int64_t offset, std::span<std::byte> to) const {
  while (true) {
    const int64_t count = pread(descriptor_, to.data(), to.size(), offset);
    if (count >= 0) return count;
    if (errno != EINTR) fail_to_read(name_);
  }
}

#endif

}  // namespace dmlx
