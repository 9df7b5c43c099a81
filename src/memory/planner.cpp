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
  std::vector<size_t> placed;  // by offset
  for (const size_t i : order) {
    int64_t end = 0;
    int64_t best_gap = std::numeric_limits<int64_t>::max();
    std::optional<int64_t> best;
    for (const size_t other : placed) {
      if (blocks[other].last < blocks[i].first || blocks[i].last < blocks[other].first) continue;
      const int64_t gap = offsets[other] - end;
      if (gap >= blocks[i].bytes && gap < best_gap) {
        best_gap = gap;
        best = end;
      }
      end = std::max(end, round_up(offsets[other] + blocks[other].bytes, alignment));
    }
    offsets[i] = best.value_or(end);
    placed.insert(
        std::ranges::upper_bound(placed, offsets[i], {}, [&](size_t j) { return offsets[j]; }), i);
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
