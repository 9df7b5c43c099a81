// A 128-bit identity for weights, nodes and shader sources. Fast, and not cryptographic.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace dmlx {

struct Fingerprint {
  uint64_t low = 0;
  uint64_t high = 0;

  // Each returns the fingerprint of this one followed by its argument.
  [[nodiscard]] Fingerprint with_bytes(std::span<const std::byte> bytes) const;
  [[nodiscard]] Fingerprint with(int64_t value) const;
  [[nodiscard]] Fingerprint with(std::span<const int64_t> values) const;
  [[nodiscard]] Fingerprint with(std::string_view text) const;
  [[nodiscard]] Fingerprint with(const Fingerprint& other) const;

  std::string hex() const;
  auto operator<=>(const Fingerprint&) const = default;
};

}  // namespace dmlx
