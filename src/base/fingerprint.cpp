#include "base/fingerprint.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

namespace dmlx {
namespace {

constexpr uint64_t kOddA = 0x9e3779b97f4a7c15;
constexpr uint64_t kOddB = 0xd1b54a32d192ed03;

// A bijection in which every input bit affects every output bit.
uint64_t scramble(uint64_t x) {
  x = (x ^ (x >> 32)) * kOddA;
  x = (x ^ (x >> 29)) * kOddB;
  return x ^ (x >> 32);
}

uint64_t word_at(const std::byte* data, size_t size = sizeof(uint64_t)) {
  uint64_t word = 0;
  std::memcpy(&word, data, size);
  return word;
}

}  // namespace

Fingerprint Fingerprint::with(int64_t value) const {
  const uint64_t mixed = scramble(low + kOddB + static_cast<uint64_t>(value));
  return {scramble(high + kOddA) ^ mixed, mixed + std::rotl(low, 23)};
}

Fingerprint Fingerprint::with_bytes(std::span<const std::byte> bytes) const {
  Fingerprint result = with(static_cast<int64_t>(bytes.size()));
  // Independent lanes keep the multipliers busy on large weights.
  std::array<uint64_t, 8> lanes = {};
  if (bytes.size() >= sizeof lanes) {
    for (; bytes.size() >= sizeof lanes; bytes = bytes.subspan(sizeof lanes)) {
      for (size_t i = 0; i < lanes.size(); ++i) {
        const uint64_t product = (lanes[i] + kOddB + word_at(&bytes[8 * i])) * kOddA;
        lanes[i] = (product ^ (product >> 31)) * kOddB;
        lanes[i] ^= lanes[i] >> 33;
      }
    }
    for (const uint64_t lane : lanes) result = result.with(static_cast<int64_t>(lane));
  }
  while (!bytes.empty()) {
    const size_t size = std::min(bytes.size(), sizeof(uint64_t));
    result = result.with(static_cast<int64_t>(word_at(bytes.data(), size)));
    bytes = bytes.subspan(size);
  }
  return result;
}

Fingerprint Fingerprint::with(std::span<const int64_t> values) const {
  return with_bytes(std::as_bytes(values));
}

Fingerprint Fingerprint::with(std::string_view text) const {
  return with_bytes(std::as_bytes(std::span(text)));
}

Fingerprint Fingerprint::with(const Fingerprint& other) const {
  return with(static_cast<int64_t>(other.low)).with(static_cast<int64_t>(other.high));
}

std::string Fingerprint::hex() const {
  std::string digits;
  for (const uint64_t half : {high, low}) {
    for (int shift = 60; shift >= 0; shift -= 4) digits += "0123456789abcdef"[(half >> shift) & 15];
  }
  return digits;
}

}  // namespace dmlx
