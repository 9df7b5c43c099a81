// Places blocks with known lifetimes in one arena.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace dmlx {

struct Lifetime {
  int64_t bytes;
  int32_t first;  // the block is in use from `first` to `last`, both included
  int32_t last;
};

struct ArenaLayout {
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

// Blocks whose lifetimes meet never overlap, and every offset is a multiple of `alignment`.
ArenaLayout plan_arena(std::span<const Lifetime> blocks, int64_t alignment);

}  // namespace dmlx
