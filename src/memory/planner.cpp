#include "memory/planner.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <tuple>

#include "base/bytes.h"
#include "memory/suballocator.h"

namespace dmlx {
namespace {

// Placing by size packs best, but takes quadratic time.
constexpr size_t kMaxBlocksPlacedBySize = 2048;

// Largest first, each in the tightest gap among the blocks that it is alive with.
std::vector<int64_t> place_by_size(std::span<const Lifetime> blocks, int64_t alignment) {
  std::vector<size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return std::pair(-blocks[i].bytes, i); });

  std::vector<int64_t> offsets(blocks.size());
  struct Placed {
    int32_t first;
    int32_t last;
    int64_t offset;
    int64_t end;
  };
  std::vector<Placed> placed;  // by offset
  placed.reserve(blocks.size());
  for (const size_t i : order) {
    const Lifetime block = blocks[i];
    int64_t end = 0;
    int64_t best_gap = std::numeric_limits<int64_t>::max();
    std::optional<int64_t> best;
    for (const Placed& other : placed) {
      // One test, which seldom passes, predicts better than two.
      if (std::min(other.last, block.last) < std::max(other.first, block.first)) continue;
      const int64_t gap = other.offset - end;
      if (gap >= block.bytes && gap < best_gap) {
        best_gap = gap;
        best = end;
      }
      end = std::max(end, other.end);
    }
    const int64_t offset = offsets[i] = best.value_or(end);
    placed.insert(std::ranges::upper_bound(placed, offset, {}, &Placed::offset),
                  {block.first, block.last, offset, round_up(offset + block.bytes, alignment)});
  }
  return offsets;
}

// In the order of time, as a heap would.
std::vector<int64_t> place_by_time(std::span<const Lifetime> blocks, int64_t alignment) {
  std::vector<std::tuple<int32_t, bool, size_t>> events;  // time, whether it ends, block
  for (size_t i = 0; i < blocks.size(); ++i) {
    events.emplace_back(blocks[i].first, false, i);
    events.emplace_back(blocks[i].last, true, i);
  }
  std::ranges::sort(events);

  std::vector<int64_t> offsets(blocks.size());
  Suballocator endless(std::numeric_limits<int64_t>::max(), alignment);
  for (const auto& [time, ends, i] : events) {
    if (ends) {
      endless.release(offsets[i]);
    } else {
      offsets[i] = endless.allocate(blocks[i].bytes).value_or(0);
    }
  }
  return offsets;
}

}  // namespace

ArenaLayout plan_arena(std::span<const Lifetime> blocks, int64_t alignment) {
  ArenaLayout layout{blocks.size() <= kMaxBlocksPlacedBySize ? place_by_size(blocks, alignment)
                                                             : place_by_time(blocks, alignment)};
  for (size_t i = 0; i < blocks.size(); ++i) {
    layout.bytes = std::max(layout.bytes, round_up(layout.offsets[i] + blocks[i].bytes, alignment));
  }
  return layout;
}

}  // namespace dmlx
