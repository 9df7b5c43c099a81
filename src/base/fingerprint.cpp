#include "base/fingerprint.h"

#include "base/xxh3.h"

namespace dmlx {

Fingerprint Fingerprint::with(int64_t value) const {
  const uint64_t words[] = {low, high, static_cast<uint64_t>(value)};
  return xxh3_128(std::as_bytes(std::span(words)));
}

Fingerprint Fingerprint::with_bytes(std::span<const std::byte> bytes) const {
  return with(xxh3_128(bytes));
}

Fingerprint Fingerprint::with(std::span<const int64_t> values) const {
  return with_bytes(std::as_bytes(values));
}

Fingerprint Fingerprint::with(std::string_view text) const {
  return with_bytes(std::as_bytes(std::span(text)));
}

Fingerprint Fingerprint::with(const Fingerprint& other) const {
  const uint64_t words[] = {low, high, other.low, other.high};
  return xxh3_128(std::as_bytes(std::span(words)));
}

std::string Fingerprint::hex() const {
  std::string digits;
  for (const uint64_t half : {high, low}) {
    for (int shift = 60; shift >= 0; shift -= 4) digits += "0123456789abcdef"[(half >> shift) & 15];
  }
  return digits;
}

}  // namespace dmlx
