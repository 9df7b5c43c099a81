// XXH3's 128-bit hash with seed 0. tests/core/core_test.cpp holds it to the xxHash library's
// results.
#pragma once

#include "base/fingerprint.h"

namespace dmlx {

Fingerprint xxh3_128(std::span<const std::byte> bytes);

}  // namespace dmlx
