#include "backends/vulkan/lowering/streamed_tiling.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "backends/vulkan/lowering/fragment_weights.h"

namespace dmlx::vulkan {
namespace {

constexpr int64_t kStripRows = 8;
constexpr int64_t kStepBytesPerRow = 2 * kStreamedRun;
constexpr int64_t kMostWarpSteps = 16;  // as the shader unrolls
constexpr int64_t kLargestBatch = 8;    // of a thread's runs, each a copy of the formula
constexpr int64_t kMostUnstagedStrips = 8;
constexpr int64_t kMostRoundBytes = 32768;
constexpr int64_t kMostRegisters = 255;

// A warp's {strips, blocks}.
constexpr std::array<int64_t, 2> kWarpTiles[] = {{2, 1},  {3, 1},  {4, 1}, {5, 1},  {6, 1},
                                                 {7, 1},  {8, 1},  {9, 1}, {10, 1}, {12, 1},
                                                 {14, 1}, {16, 1}, {4, 2}, {6, 2}};
// Warps along {m, n, k}. A core has four schedulers.
constexpr std::array<int64_t, 3> kWarpGrids[] = {
    {1, 4, 1}, {2, 2, 1}, {4, 1, 1}, {1, 2, 2}, {2, 1, 2}, {1, 1, 4}, {1, 8, 1},
    {2, 4, 1}, {1, 4, 2}, {2, 2, 2}, {4, 1, 2}, {1, 2, 4}, {2, 1, 4}, {1, 1, 8}};

// One core, in clock cycles, as 1,200 timings of 60 layers and whole models' profiles on an NVIDIA
// H100 suggest. Only the ratios matter. Moving the operands costs more than multiplying them.
constexpr double kFragmentCycles = 0.9;  // a strip by a block, for one step
constexpr double kSharedStripCycles = 3.6;
constexpr double kLoadedStripCycles = 7;
constexpr double kFetchedStripCycles = 3;  // shared by the warps that take the same strip
constexpr double kBlockCycles = 16;
constexpr double kScatteredBlockCycles = 28;  // of weights that lie as plain rows
constexpr double kFetchedBlockCycles = 7.5;
constexpr double kStagedRowCycles = 1;
constexpr double kSumCycles = 0.1;
constexpr double kLayerSumCycles = 0.046;
constexpr double kPartialSumCycles = 0.2;
constexpr double kStartLatency = 3300;  // which other kernels' estimates leave out
constexpr double kFragmentLatency = 22;
constexpr double kLoadLatency = 130;
constexpr double kBarrierLatency = 360;
constexpr double kRunLatency = 195;
constexpr double kRoundLatency = 430;
constexpr double kSplitLatency = 5900;
constexpr double kExposedShare = 0.3;    // of a later group's start and stores
constexpr double kWideGroupCost = 1.07;  // its warps all wait at one barrier
// Past this many registers the driver's code gets slower, by this share for each.
constexpr int64_t kEasyRegisters = 178;
constexpr double kRegisterCost = 0.002;
constexpr int64_t kBearableStrain = 8;  // for the sake of loading further ahead

int64_t patch_pixels(const Box& box, const ProductSize& size) {
  const auto reach = [](int64_t outputs, const WindowAxis& axis) {
    return (outputs - 1) * axis.step + (axis.taps - 1) * axis.dilation + 1;
  };
  const int64_t width = size.across.taps == 1 ? box.width : reach(box.width, size.across);
  return box.images * reach(box.height, size.down) * width;
}

// The box of up to `rows` pixels that covers the output with the least arithmetic and loading.
Box best_box(int64_t rows, const ProductSize& size) {
  const Box& output = size.output;
  Box best;
  double least = HUGE_VAL;
  for (int64_t width = 1; width <= std::min(output.width, rows); ++width) {
    // Such strips read shared memory through one address, and such pairs without bank conflicts.
    const double handicap = width % kStripRows == 0 ? 1 : width % 2 == 0 ? 1.01 : 1.03;
    for (int64_t height = 1; height <= std::min(output.height, rows / width); ++height) {
      const Box box{std::min(output.images, rows / (width * height)), height, width};
      const int64_t each = rows * size.taps() + 2 * patch_pixels(box, size);
      const double cost = real(boxes_in(output, box)) * real(each) * handicap;
      if (cost < least) {
        least = cost;
        best = box;
      }
    }
  }
  return best;
}

// What follows from a tiling.
struct WarpWork {
  int64_t strips;
  int64_t blocks;
  int64_t steps;        // of a slab
  int64_t staged_rows;  // of a slab, each of one step's channels

  WarpWork(const Tiling& tiling, const ProductSize& size)
      : strips(tiling.m / tiling.grid_m / kStripRows),
        blocks(tiling.n / tiling.grid_n / kStreamedRun),
        steps(tiling.k / tiling.grid_k / kStreamedRun),
        staged_rows(tiling.buffers == 0
                        ? 0
                        : (tiling.box ? patch_pixels(*tiling.box, size) : tiling.m) *
                              (tiling.k / kStreamedRun / size.taps())) {}
};

// A box's strips keep their cells for the next tap, as long as there is room.
int64_t box_registers(const Tiling& tiling, const WarpWork& work) {
  return tiling.box ? 4 * work.strips : 0;
}

// A thread's, at the least: the driver takes more where they cost no resident groups.
int64_t registers(const Tiling& tiling, const WarpWork& work) {
  const int64_t stage = 16 * work.blocks + (tiling.buffers == 0 ? 4 * work.strips : 0);
  const int64_t slots = ceil_div(4 * work.staged_rows, tiling.threads);
  return 8 * work.strips * work.blocks + (tiling.ahead + 1) * stage + 5 * slots +
         box_registers(tiling, work) + 48;
}

int64_t strain(const Tiling& tiling, const WarpWork& work) {
  return std::max<int64_t>(registers(tiling, work) - box_registers(tiling, work) - kEasyRegisters,
                           0);
}

// Sets how far it loads ahead, and its shared memory. Returns whether it is of any use.
bool complete(Tiling& tiling, const ProductSize& size, const Capabilities& device) {
  const WarpWork work(tiling, size);
  const int64_t fragments = work.strips * work.blocks;
  tiling.ahead = std::min<int64_t>(work.steps, fragments <= 2 ? 4 : fragments <= 4 ? 3 : 2);
  while (tiling.ahead > 1 && strain(tiling, work) > kBearableStrain) --tiling.ahead;
  // Two steps' registers take turns, which an odd number of steps would make the driver swap.
  if (!tiling.box && work.steps == 3 && tiling.ahead == 1 && size.depth() > tiling.k) return false;
  // Transposing b takes registers too, which a large tile can spare only from its slab.
  if (size.b_along_n && fragments > 8 && work.steps > 2) return false;

  const int64_t planes = tiling.k / kStreamedRun / size.taps();
  const int64_t buffer_bytes = (work.staged_rows + planes) * kStepBytesPerRow;
  if (tiling.buffers == 2 &&
      (size.depth() <= tiling.k || 2 * buffer_bytes > device.shared_memory)) {
    tiling.buffers = 1;
  }
  // The layers of warps add up their sums through shared memory.
  const int64_t run_bytes = tiling.grid_k > 1 ? 16 * tiling.grid_k * tiling.threads : 0;
  const int64_t runs = 2 * fragments / tiling.grid_k;
  tiling.batch = kLargestBatch;
  while (tiling.batch > 1 &&
         (runs % tiling.batch != 0 || tiling.batch * run_bytes > kMostRoundBytes)) {
    --tiling.batch;
  }
  tiling.shared_bytes = std::max(tiling.buffers * buffer_bytes, tiling.batch * run_bytes);
  return runs * tiling.grid_k == 2 * fragments && tiling.shared_bytes <= device.shared_memory &&
         registers(tiling, work) <= kMostRegisters;
}

}  // namespace

std::vector<Tiling> streamed_tilings(const ProductSize& size, const Capabilities& device) {
  std::vector<Tiling> tilings;
  std::map<int64_t, Box> boxes;
  for (const auto& [strips, blocks] : kWarpTiles) {
    for (const auto& [grid_m, grid_n, grid_k] : kWarpGrids) {
      Tiling tiling{ProductKernel::Streamed,
                    strips * kStripRows * grid_m,
                    blocks * kStreamedRun * grid_n,
                    0,
                    grid_m,
                    grid_n,
                    grid_k,
                    grid_m * grid_n * grid_k * kWarp};
      if (tiling.n >= 2 * round_up(size.n, kStreamedRun)) continue;
      const int64_t warp_steps = ceil_div(size.depth(), kStreamedRun * grid_k);
      const auto add = [&](int64_t steps, int64_t buffers) {
        tiling.k = steps * kStreamedRun * tiling.grid_k;
        tiling.buffers = buffers;
        if (steps <= std::min(kMostWarpSteps, 2 * warp_steps - 1) &&
            complete(tiling, size, device)) {
          tilings.push_back(tiling);
        }
      };
      if (strips <= kMostUnstagedStrips) {
        for (const int64_t steps : {1, 2, 3, 4}) {
          if (steps == warp_steps || (steps > 1 && steps < warp_steps)) add(steps, 0);
        }
      }
      if (size.taps() > 1) {
        const auto [entry, is_new] = boxes.try_emplace(tiling.m);
        if (is_new) entry->second = best_box(tiling.m, size);
        tiling.box = entry->second;
      }
      for (const int64_t planes : {1, 2, 3, 4}) {
        const int64_t steps = planes * size.taps();
        if (steps == warp_steps ||
            (steps > 1 && steps <= std::max(kMostWarpSteps / 2, size.taps())))
          add(steps, 2);
      }
    }
  }
  return tilings;
}

// A core is either busy or waiting, and the work groups that it holds wait together.
double streamed_cycles(const Tiling& tiling, const ProductSize& size, const Capabilities& device) {
  const WarpWork work(tiling, size);
  const double groups = real(ceil_div(tile_count(tiling, size) * tiling.splits, device.cores));
  const double resident =
      std::max(resident_groups(registers(tiling, work) * tiling.threads, tiling, device), 1.0);
  const double waves = std::ceil(groups / resident);
  const double slabs = real(ceil_div(ceil_div(size.depth(), tiling.k), tiling.splits));
  const double steps = slabs * real(work.steps);
  const double fragments = real(work.strips * work.blocks);
  const double sums = real(tiling.m * tiling.n);
  const bool is_staged = tiling.buffers > 0;

  const double strip_cycles = is_staged
                                  ? kSharedStripCycles
                                  : kLoadedStripCycles + kFetchedStripCycles / real(tiling.grid_n);
  const double block_cycles = (size.b_in_fragments ? kBlockCycles : kScatteredBlockCycles) +
                              kFetchedBlockCycles / real(tiling.grid_m);
  const double step_cycles = fragments * kFragmentCycles + real(work.blocks) * block_cycles +
                             real(work.strips) * strip_cycles;
  const double busy = groups * (steps * real(tiling.threads / kWarp) * step_cycles +
                                slabs * real(work.staged_rows) * kStagedRowCycles +
                                sums * (kSumCycles + real(tiling.grid_k - 1) * kLayerSumCycles));
  const double wait =
      waves * (steps * (fragments * kFragmentLatency + kLoadLatency / real(tiling.ahead)) +
               (is_staged ? slabs * kBarrierLatency : 0));
  const double loop = std::sqrt(busy * busy + wait * wait) *
                      (1 + real(strain(tiling, work)) * kRegisterCost) *
                      (tiling.threads > 4 * kWarp && groups > 1 ? kWideGroupCost : 1);

  const double run_latency =
      kRunLatency + (tiling.grid_k > 1 ? kRoundLatency / real(tiling.batch) : 0);
  const double ends = kStartLatency + 2 * fragments / real(tiling.grid_k) * run_latency;
  const double adding = tiling.is_split ? kSplitLatency + groups * sums * kPartialSumCycles : 0;
  return loop + ends * (1 + (waves - 1) * kExposedShare / resident) + adding - kStartLatency;
}

}  // namespace dmlx::vulkan
