#include "base/xxh3.h"

#include <array>
#include <bit>
#include <cstring>

namespace dmlx {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::array<uint64_t, 3> kPrimes32 = {0x9e3779b1, 0x85ebca77, 0xc2b2ae3d};
constexpr std::array<uint64_t, 5> kPrimes = {0x9e3779b185ebca87, 0xc2b2ae3d27d4eb4f,
                                             0x165667b19e3779f9, 0x85ebca77c2b2ae63,
                                             0x27d4eb2f165667c5};
constexpr size_t kSecretBytes = 192;
constexpr char kSecret[] =
    "\xb8\xfe\x6c\x39\x23\xa4\x4b\xbe\x7c\x01\x81\x2c\xf7\x21\xad\x1c\xde\xd4\x6d\xe9\x83\x90\x97"
    "\xdb\x72\x40\xa4\xa4\xb7\xb3\x67\x1f\xcb\x79\xe6\x4e\xcc\xc0\xe5\x78\x82\x5a\xd0\x7d\xcc\xff"
    "\x72\x21\xb8\x08\x46\x74\xf7\x43\x24\x8e\xe0\x35\x90\xe6\x81\x3a\x26\x4c\x3c\x28\x52\xbb\x91"
    "\xc3\x00\xcb\x88\xd0\x65\x8b\x1b\x53\x2e\xa3\x71\x64\x48\x97\xa2\x0d\xf9\x4e\x38\x19\xef\x46"
    "\xa9\xde\xac\xd8\xa8\xfa\x76\x3f\xe3\x9c\x34\x3f\xf9\xdc\xbb\xc7\xc7\x0b\x4f\x1d\x8a\x51\xe0"
    "\x4b\xcd\xb4\x59\x31\xc8\x9f\x7e\xc9\xd9\x78\x73\x64\xea\xc5\xac\x83\x34\xd3\xeb\xc3\xc5\x81"
    "\xa0\xff\xfa\x13\x63\xeb\x17\x0d\xdd\x51\xb7\xf0\xda\x49\xd3\x16\x55\x26\x29\xd4\x68\x9e\x2b"
    "\x16\xbe\x58\x7d\x47\xa1\xfc\x8f\xf8\xb8\xd1\x7a\xd0\x31\xce\x45\xcb\x3a\x8f\x95\x16\x04\x28"
    "\xaf\xd7\xfb\xca\xbb\x4b\x40\x7e";
static_assert(sizeof kSecret == kSecretBytes + 1);

template <class Word = uint64_t>
Word read(const void* place) {
  Word word;
  std::memcpy(&word, place, sizeof word);
  return word;
}

template <class Word = uint64_t>
uint64_t secret(size_t offset) {
  return read<Word>(kSecret + offset);
}

Fingerprint product(uint64_t a, uint64_t b) {
  const __uint128_t whole = static_cast<__uint128_t>(a) * b;
  return {static_cast<uint64_t>(whole), static_cast<uint64_t>(whole >> 64)};
}

uint64_t folded_product(uint64_t a, uint64_t b) {
  const auto [low, high] = product(a, b);
  return low ^ high;
}

uint64_t shifted_in(uint64_t x, int bits) { return x ^ (x >> bits); }

uint64_t avalanche(uint64_t x) { return shifted_in(shifted_in(x, 37) * 0x165667919e3779f9, 32); }

uint64_t avalanche_of_xxh64(uint64_t x) {
  return shifted_in(shifted_in(shifted_in(x, 33) * kPrimes[1], 29) * kPrimes[2], 32);
}

Fingerprint up_to_3(const std::byte* data, size_t size) {
  const auto byte = [&](size_t i) { return static_cast<uint32_t>(data[i]); };
  const auto length = static_cast<uint32_t>(size);
  const uint32_t word = byte(size - 1) | length << 8 | byte(0) << 16 | byte(size / 2) << 24;
  const uint32_t turned = std::rotl(__builtin_bswap32(word), 13);
  return {avalanche_of_xxh64(word ^ secret<uint32_t>(0) ^ secret<uint32_t>(4)),
          avalanche_of_xxh64(turned ^ secret<uint32_t>(8) ^ secret<uint32_t>(12))};
}

Fingerprint up_to_8(const std::byte* data, size_t size) {
  const uint64_t word = read<uint32_t>(data) | uint64_t{read<uint32_t>(data + size - 4)} << 32;
  auto [low, high] = product(word ^ secret(16) ^ secret(24), kPrimes[0] + 4 * size);
  high += low << 1;
  low ^= high >> 3;
  return {shifted_in(shifted_in(low, 35) * 0x9fb21c651e98df25, 28), avalanche(high)};
}

Fingerprint up_to_16(const std::byte* data, size_t size) {
  const uint64_t last = read(data + size - 8);
  auto [low, high] = product(read(data) ^ last ^ secret(32) ^ secret(40), kPrimes[0]);
  const uint64_t keyed = last ^ secret(48) ^ secret(56);
  low += uint64_t{size - 1} << 54;
  high += keyed + (keyed & UINT32_MAX) * (kPrimes32[1] - 1);
  const Fingerprint mixed = product(low ^ __builtin_bswap64(high), kPrimes[1]);
  return {avalanche(mixed.low), avalanche(mixed.high + high * kPrimes[1])};
}

Fingerprint up_to_240(const std::byte* data, size_t size) {
  uint64_t low = size * kPrimes[0];
  uint64_t high = 0;
  const auto mix_half = [&](uint64_t& half, size_t own, size_t other, size_t key) {
    half += folded_product(read(data + own) ^ secret(key), read(data + own + 8) ^ secret(key + 8));
    half ^= read(data + other) + read(data + other + 8);
  };
  const auto mix = [&](size_t first, size_t second, size_t key) {
    mix_half(low, first, second, key);
    mix_half(high, second, first, key + 16);
  };
  if (size <= 128) {
    for (size_t i = (size + 31) / 32; i-- > 0;) mix(16 * i, size - 16 * i - 16, 32 * i);
  } else {
    for (size_t at = 0; at < 128; at += 32) mix(at, at + 16, at);
    low = avalanche(low);
    high = avalanche(high);
    for (size_t at = 128; at + 32 <= size; at += 32) mix(at, at + 16, at - 125);
    mix(size - 16, size - 32, 103);
  }
  return {avalanche(low + high),
          0 - avalanche(low * kPrimes[0] + high * kPrimes[3] + size * kPrimes[1])};
}

constexpr size_t kStripe = 64;
using Lanes = std::array<uint64_t, 8>;

// Each stripe takes its key 8 bytes further into the secret.
Lanes with_stripes(Lanes lanes, const std::byte* data, size_t count, size_t key) {
  Lanes sums = {};
  for (size_t stripe = 0; stripe < count; ++stripe) {
#pragma GCC unroll 8
    for (size_t i = 0; i < lanes.size(); ++i) {
      const uint64_t word = read(data + kStripe * stripe + 8 * i);
      const uint64_t keyed = word ^ secret(key + 8 * stripe + 8 * i);
      lanes[i] += (keyed & UINT32_MAX) * (keyed >> 32);
      sums[i] += word;
    }
  }
  for (size_t i = 0; i < lanes.size(); ++i) lanes[i] += sums[i ^ 1];
  return lanes;
}

Fingerprint of_any_length(const std::byte* data, size_t size) {
  constexpr size_t kLastKey = kSecretBytes - kStripe;
  constexpr size_t kBlock = kLastKey / 8 * kStripe;
  Lanes lanes = {kPrimes32[2], kPrimes[0],   kPrimes[1], kPrimes[2],
                 kPrimes[3],   kPrimes32[1], kPrimes[4], kPrimes32[0]};
  size_t at = 0;
  for (; size - at > kBlock; at += kBlock) {
    lanes = with_stripes(lanes, data + at, kBlock / kStripe, 0);
    for (size_t i = 0; i < lanes.size(); ++i) {
      lanes[i] = (shifted_in(lanes[i], 47) ^ secret(kLastKey + 8 * i)) * kPrimes32[0];
    }
  }
  lanes = with_stripes(lanes, data + at, (size - at - 1) / kStripe, 0);
  lanes = with_stripes(lanes, data + size - kStripe, 1, kLastKey - 7);
  const auto merged = [&](uint64_t sum, size_t key) {
    for (size_t i = 0; i < lanes.size(); i += 2) {
      sum += folded_product(lanes[i] ^ secret(key + 8 * i), lanes[i + 1] ^ secret(key + 8 * i + 8));
    }
    return avalanche(sum);
  };
  return {merged(size * kPrimes[0], 11), merged(~(size * kPrimes[1]), kLastKey - 11)};
}

}  // namespace

Fingerprint xxh3_128(std::span<const std::byte> bytes) {
  const size_t size = bytes.size();
  if (size > 240) return of_any_length(bytes.data(), size);
  if (size > 16) return up_to_240(bytes.data(), size);
  if (size > 8) return up_to_16(bytes.data(), size);
  if (size > 3) return up_to_8(bytes.data(), size);
  if (size > 0) return up_to_3(bytes.data(), size);
  return {avalanche_of_xxh64(secret(64) ^ secret(72)), avalanche_of_xxh64(secret(80) ^ secret(88))};
}

}  // namespace dmlx
