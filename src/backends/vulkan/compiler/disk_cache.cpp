#include "backends/vulkan/compiler/disk_cache.h"

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <random>
#include <vector>

#include "backends/backend.h"

namespace dmlx::vulkan {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kLimitBytes = uintmax_t{256} << 20;
constexpr uintmax_t kBytesBetweenTrims = kLimitBytes / 8;

fs::path folder() {
  const std::string& root = install_paths().cache_folder;
  return fs::path(std::u8string(root.begin(), root.end())) / "vulkan";
}

// A file is this, then the bytes. It covers the key, so a misplaced file is a damaged one.
std::string checksum(const Fingerprint& key, std::string_view bytes) {
  return key.with(bytes).hex();
}

// Removes the entries that were used longest ago, leaving room for the writes until the next trim.
void trim() {
  struct Entry {
    fs::file_time_type used;
    uintmax_t bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator file(folder(), error), end; file != end; file.increment(error)) {
    const uintmax_t bytes = file->file_size(error);
    if (!error) entries.push_back({file->last_write_time(error), bytes, file->path()});
  }
  std::ranges::sort(entries, std::greater{}, &Entry::used);
  uintmax_t total = 0;
  for (const Entry& entry : entries) {
    total += entry.bytes;
    if (total > kLimitBytes - kBytesBetweenTrims) fs::remove(entry.path, error);
  }
}

}  // namespace

std::optional<std::string> read_cached(const Fingerprint& key) {
  if (install_paths().cache_folder.empty()) return std::nullopt;
  const fs::path path = folder() / key.hex();
  std::error_code error;
  const uintmax_t size = fs::file_size(path, error);
  std::string expected = key.hex();  // as long as a checksum
  if (error || size < expected.size() || size > kLimitBytes) return std::nullopt;
  std::string bytes(size - expected.size(), '\0');
  std::ifstream file(path, std::ios::binary);
  file.read(expected.data(), std::ssize(expected)).read(bytes.data(), std::ssize(bytes));
  if (!file || checksum(key, bytes) != expected) return std::nullopt;
  fs::last_write_time(path, fs::file_time_type::clock::now(), error);
  return bytes;
}

void write_cached(const Fingerprint& key, std::string_view bytes) {
  if (install_paths().cache_folder.empty()) return;
  std::error_code error;
  fs::create_directories(folder(), error);
  static std::atomic<uintmax_t> since_trim = kBytesBetweenTrims;
  since_trim += bytes.size();
  if (since_trim >= kBytesBetweenTrims) {
    since_trim = 0;
    trim();
  }
  // Readers see the old entry or the new one, never a part.
  const fs::path draft = folder() / text("{}.{}", key.hex(), std::random_device()());
  std::ofstream file(draft, std::ios::binary);
  file << checksum(key, bytes) << bytes;
  file.close();
  if (file) fs::rename(draft, folder() / key.hex(), error);
  fs::remove(draft, error);
}

}  // namespace dmlx::vulkan
