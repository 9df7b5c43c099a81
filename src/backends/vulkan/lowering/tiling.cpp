#include "backends/vulkan/lowering/tiling.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "backends/vulkan/lowering/builder.h"
#include "backends/vulkan/lowering/fragment_weights.h"
#include "backends/vulkan/lowering/streamed_tiling.h"

namespace dmlx::vulkan {
namespace {

constexpr size_t kMostTilings = 10;
constexpr size_t kMostOtherTilings = 2;
constexpr int64_t kMostVectorRows = 4;
// Bounds a work group's time, and the rounding error of its sums.
constexpr int64_t kMostSlabs = 1024;
constexpr int64_t kMostSplitGroups = 16;  // for each core; more would fill it no better
constexpr int64_t kMostPartialSums = int64_t{1} << 26;
// Multiplies the estimate of a tiling that is right at a size, but not meant for it.
constexpr double kLastResort = 1000;

// Each tiling on a short list is a pipeline to compile, so it has to save this share of the time.
constexpr size_t kMostListed = 4;
constexpr double kLeastSaving = 0.02;
// The multiples of the typical amount of work that a short list is made for, and their weights.
constexpr std::pair<double, double> kSamples[] = {
    {1, 3}, {1 / 2., 2},  {2, 2},  {1 / 4., 2}, {4, 2},    {1 / 8., 1},
    {8, 1}, {1 / 32., 1}, {32, 1}, {256, 1},    {4096, 1},
};

// {m, n, k, grid_m, grid_n, grid_k}
using Layout = std::array<int64_t, 6>;

constexpr Layout kRegisterLayouts[] = {
    {128, 128, 16, 16, 16, 1}, {128, 64, 32, 16, 8, 1}, {128, 64, 32, 16, 16, 1},
    {64, 64, 32, 16, 8, 1},    {64, 64, 16, 16, 8, 1},  {128, 32, 16, 32, 8, 1},
    {64, 32, 32, 16, 8, 1},    {32, 64, 32, 16, 16, 1}, {32, 32, 32, 16, 8, 1},
    {64, 16, 16, 32, 4, 1},    {16, 16, 16, 16, 4, 1},  {8, 64, 32, 8, 16, 1},
    {64, 4, 16, 64, 1, 1},
};

// With m, n and k counted in fragments.
constexpr Layout kCooperativeLayouts[] = {
    {12, 8, 4, 4, 2, 1}, {8, 8, 4, 2, 2, 1}, {8, 8, 4, 2, 4, 1}, {6, 8, 4, 2, 2, 1},
    {12, 4, 4, 4, 1, 1}, {6, 6, 4, 2, 2, 1}, {8, 4, 4, 4, 2, 1}, {8, 4, 2, 2, 2, 1},
    {4, 6, 2, 2, 2, 1},  {4, 4, 8, 2, 2, 2}, {4, 4, 4, 2, 2, 1}, {4, 4, 2, 2, 2, 1},
    {8, 2, 2, 4, 1, 1},  {8, 1, 2, 4, 1, 1}, {4, 2, 8, 2, 1, 4}, {4, 2, 4, 4, 1, 1},
    {2, 4, 8, 1, 2, 4},  {2, 2, 4, 2, 1, 2}, {2, 2, 8, 2, 1, 4}, {2, 2, 16, 1, 1, 8},
};

// One core, in clock cycles, fitted to 400 timings of 40 products on an NVIDIA H100. Only the
// ratios matter.
constexpr double kMatrixProductsPerCycle = 1145;
constexpr double kPlainProductsPerCycle = 128;
constexpr double kSharedItemsPerCycle = 130;
constexpr double kCacheBytesPerCycle = 81;
constexpr double kStreamedBytesPerCycle = 37;  // of weights that are read once
constexpr double kSumsStoredPerCycle = 3.85;
constexpr double kPartialBytesPerCycle = 6;
constexpr double kStalledThreads = 40;  // of those that a core holds, in ordinary arithmetic
constexpr double kSlabLatency = 725;
constexpr double kStoreLatency = 54;  // for each of a thread's sums
constexpr double kKernelLatency = 5000;

// No driver reports these. They hold for NVIDIA's cores, and for AMD's with matrix units.
constexpr double kRegistersPerCore = 65536;
constexpr double kSharedMemoriesPerCore = 2;  // of the size that one work group may have
constexpr int64_t kWorkingRegisters = 60;     // a thread's, beside its sums and the next slab
// Of a thread's, for those two. With more, Mesa's compiler for RDNA 3 spills.
constexpr int64_t kMostHeldBesideDoubles = 136;

Tiling register_tiling(const Layout& layout, const ProductSize& size,
                       const Capabilities& /*capabilities*/) {
  const auto [m, n, k, grid_m, grid_n, grid_k] = layout;
  const int64_t bytes = (m + n) * (k + 4) * item_size(accumulator_type(size.dtype));
  return {ProductKernel::Registers, m, n, k, grid_m, grid_n, grid_k, grid_m * grid_n, bytes};
}

// Shared memory holds one slab: a second would save a barrier, but crowd out other work groups.
Tiling cooperative_tiling(const Layout& layout, const ProductSize& size,
                          const Capabilities& capabilities) {
  const Fragment fragment = capabilities.fragment.value();
  Tiling tiling{ProductKernel::Cooperative,
                layout[0] * fragment.m,
                layout[1] * fragment.n,
                layout[2] * fragment.k,
                layout[3],
                layout[4],
                layout[5]};
  tiling.threads = tiling.grid_m * tiling.grid_n * tiling.grid_k * capabilities.subgroup;
  const int64_t b_items = size.b_along_n ? tiling.k * (tiling.n + 8) : tiling.n * (tiling.k + 8);
  const int64_t band_bytes = tiling.grid_k * tiling.grid_m * fragment.m * (tiling.n + 4) * 4;
  tiling.shared_bytes = std::max(2 * (tiling.m * (tiling.k + 8) + b_items), band_bytes);
  return tiling;
}

// Each thread takes up to eight runs of four elements at a time.
Tiling vector_tiling(const ProductSize& size, int64_t team) {
  const int64_t threads = std::max<int64_t>(team, 128);
  const int64_t depth = 4 * team * std::min<int64_t>(ceil_div(size.k, 4 * team), 8);
  return {ProductKernel::Vector, size.m(), threads / team, depth, 1, threads / team, team, threads};
}

// What one slab costs a core that has enough other work to hide latency.
double slab_cycles(const Tiling& tiling, const ProductSize& size) {
  const double products = real(tiling.m * tiling.n * tiling.k);
  const double fetched = real((tiling.m + tiling.n) * tiling.k * item_size(size.dtype));
  if (tiling.kernel == ProductKernel::Vector) {
    return real(tiling.n * tiling.k * item_size(size.dtype)) / kStreamedBytesPerCycle +
           real(tiling.threads) * std::log2(real(tiling.grid_k)) / 64;
  }
  const bool is_cooperative = tiling.kernel == ProductKernel::Cooperative;
  const double reread = real((tiling.m * tiling.grid_n + tiling.n * tiling.grid_m) * tiling.k);
  return products / (is_cooperative ? kMatrixProductsPerCycle : kPlainProductsPerCycle) +
         reread / kSharedItemsPerCycle + fetched / kCacheBytesPerCycle;
}

// A work group's, for its sums and the next slab.
int64_t held_registers(const Tiling& tiling) {
  return tiling.m * tiling.n * tiling.grid_k + (tiling.m + tiling.n) * tiling.k / 2;
}

bool fits(const Tiling& tiling, const Capabilities& device) {
  const bool spills = tiling.kernel == ProductKernel::Cooperative && device.doubles_factors &&
                      held_registers(tiling) > kMostHeldBesideDoubles * tiling.threads;
  return !spills && tiling.shared_bytes <= device.shared_memory && tiling.threads <= kThreads;
}

// A core is either busy or waiting, and the work groups that it holds wait together.
double estimated_cycles(const Tiling& tiling, const ProductSize& size, const Capabilities& device) {
  if (tiling.kernel == ProductKernel::Streamed) return streamed_cycles(tiling, size, device);
  const double groups = real(ceil_div(tile_count(tiling, size) * tiling.splits, device.cores));
  const int64_t registers = held_registers(tiling) + kWorkingRegisters * tiling.threads;
  const double sums = real(tiling.m * tiling.n * tiling.grid_k);
  const double resident = std::clamp(resident_groups(registers, tiling, device), 1.0, groups);
  const double slabs = real(ceil_div(ceil_div(size.k, tiling.k), tiling.splits));
  double busy = groups * (slabs * slab_cycles(tiling, size) + sums / kSumsStoredPerCycle);
  if (tiling.kernel == ProductKernel::Registers) {
    busy *= 1 + kStalledThreads / (resident * real(tiling.threads));
  }
  const double wait = slabs * kSlabLatency + sums / real(tiling.threads) * kStoreLatency;
  const double cycles = std::hypot(busy, std::ceil(groups / resident) * wait);
  if (!tiling.is_split) return cycles;
  const double partial_bytes = real(size.batches * size.m() * size.n * tiling.splits * 4);
  return cycles + kKernelLatency + partial_bytes / (kPartialBytesPerCycle * real(device.cores));
}

std::vector<Tiling> possible_tilings(const ProductSize& size, const Capabilities& capabilities) {
  std::vector<Tiling> tilings;
  const auto add = [&](const auto& layouts, auto make) {
    for (const Layout& layout : layouts) {
      const Tiling tiling = make(layout, size, capabilities);
      if (fits(tiling, capabilities)) tilings.push_back(tiling);
    }
  };
  const bool sums_in_float32 = accumulator_type(size.dtype) == DType::Float32;
  if (size.m() <= kMostVectorRows && !size.b_along_n && sums_in_float32) {
    for (int64_t team = 8; team <= kThreads; team *= 2)
      tilings.push_back(vector_tiling(size, team));
    return tilings;
  }
  if (size.streams) {
    tilings = streamed_tilings(size, capabilities);
  } else if (size.dtype == DType::Float16 && capabilities.fragment) {
    add(kCooperativeLayouts, cooperative_tiling);
  }
  add(kRegisterLayouts, register_tiling);
  return tilings;
}

struct Sample {
  ProductSize size;
  double weight;
};

std::array<int64_t*, 6> axes_of(ProductSize& size) {
  Box& output = size.output;
  return {&size.batches, &output.images, &output.height, &output.width, &size.n, &size.k};
}

std::vector<Sample> samples_around(const ProductSize& typical, ProductSize varies) {
  const std::array flags = axes_of(varies);
  const double axes = real(std::ranges::count_if(flags, [](const int64_t* x) { return *x != 0; }));
  std::vector<Sample> samples;
  for (const auto& [work, weight] : kSamples) {
    ProductSize size = typical;
    for (size_t i = 0; i < flags.size(); ++i) {
      int64_t& axis = *axes_of(size)[i];
      if (*flags[i] != 0) axis = std::llround(std::ceil(real(axis) * std::pow(work, 1 / axes)));
    }
    // The vector kernel's tile is as tall as the product that it is made for.
    const bool has_varying_rows =
        varies.output.images + varies.output.height + varies.output.width > 0;
    if (has_varying_rows && size.m() < kMostVectorRows) size.output = {.images = kMostVectorRows};
    const double results = real(size.batches) * real(size.m()) * real(size.n);
    if (samples.empty() || results <= kMostElements) samples.push_back({size, weight});
  }
  return samples;
}

}  // namespace

int64_t ProductSize::depth() const { return round_up(k / taps(), kStreamedRun) * taps(); }

int64_t tile_count(const Tiling& tiling, const ProductSize& size) {
  const int64_t rows =
      tiling.box ? boxes_in(size.output, *tiling.box) : ceil_div(size.m(), tiling.m);
  return size.batches * rows * ceil_div(size.n, tiling.n);
}

double resident_groups(int64_t group_registers, const Tiling& tiling, const Capabilities& device) {
  const double shared = kSharedMemoriesPerCore * real(device.shared_memory);
  return std::floor(
      std::min(kRegistersPerCore / real(group_registers), shared / real(tiling.shared_bytes + 1)));
}

Tiling fitted(Tiling tiling, const ProductSize& size, const Capabilities& capabilities) {
  const int64_t depth = tiling.kernel == ProductKernel::Streamed ? size.depth() : size.k;
  const int64_t slabs = ceil_div(depth, tiling.k);
  const int64_t results = size.batches * size.m() * size.n;
  // The shaders count the partial sums in 32 bits.
  const int64_t least = std::clamp<int64_t>(INT32_MAX / results, 1, ceil_div(slabs, kMostSlabs));
  const int64_t filling = kMostSplitGroups * capabilities.cores / tile_count(tiling, size);
  const int64_t most = tiling.is_split ? std::min({slabs, filling, kMostPartialSums / results}) : 1;
  const int64_t first = tiling.is_split ? least : 1;
  Tiling best = tiling;
  for (int64_t wanted = first; wanted == first || wanted <= most; wanted += ceil_div(wanted, 2)) {
    tiling.splits = ceil_div(slabs, ceil_div(slabs, wanted));
    tiling.cycles = estimated_cycles(tiling, size, capabilities);
    if (wanted == first || tiling.cycles < best.cycles) best = tiling;
  }
  if (first < least) best.cycles *= kLastResort * kLastResort;
  if (tiling.kernel == ProductKernel::Vector && size.m() > tiling.m) best.cycles *= kLastResort;
  return best;
}

std::vector<Tiling> rank_tilings(const ProductSize& size, const Capabilities& capabilities) {
  std::vector<Tiling> tilings = possible_tilings(size, capabilities);
  for (Tiling& tiling : tilings) {
    const Tiling whole = fitted(tiling, size, capabilities);
    tiling.is_split = true;
    tiling = fitted(tiling, size, capabilities);
    if (whole.cycles <= tiling.cycles) tiling = whole;
  }
  // Matrix units come first where there are some. But on some cards they are the slower, so the
  // best register tiles follow, for `tune` to try.
  const ProductKernel usual = tilings[0].kernel;
  std::ranges::stable_sort(tilings, {}, &Tiling::cycles);
  std::vector<Tiling> ranked;
  for (const bool is_usual : {true, false}) {
    const size_t most = ranked.size() + (is_usual ? kMostTilings : kMostOtherTilings);
    for (const Tiling& tiling : tilings) {
      if ((tiling.kernel == usual) == is_usual && ranked.size() < most) ranked.push_back(tiling);
    }
  }
  return ranked;
}

// Adds, each time, the tiling that most lowers the geometric mean of the samples' times.
std::vector<Tiling> shortlist_tilings(const ProductSize& typical, const ProductSize& varies,
                                      const Capabilities& capabilities) {
  const std::vector<Sample> samples = samples_around(typical, varies);
  double total_weight = 0;
  std::vector<Tiling> candidates;
  for (const Sample& sample : samples) {
    total_weight += sample.weight;
    const std::vector<Tiling> ranked = rank_tilings(sample.size, capabilities);
    std::copy_n(ranked.begin(), std::min<size_t>(ranked.size(), 3), std::back_inserter(candidates));
  }
  std::vector<Tiling> list;
  const auto score = [&] {
    double sum = 0;
    for (const auto& [size, weight] : samples) {
      double cycles = std::numeric_limits<double>::max();
      for (const Tiling& x : list) cycles = std::min(cycles, fitted(x, size, capabilities).cycles);
      sum += weight * std::log(cycles + kKernelLatency);
    }
    return sum / total_weight;
  };
  while (list.size() < kMostListed) {
    double lowest = score() - kLeastSaving;
    const Tiling* best = nullptr;
    for (const Tiling& candidate : candidates) {
      list.push_back(candidate);
      if (const double with = score(); with < lowest) {
        lowest = with;
        best = &candidate;
      }
      list.pop_back();
    }
    if (best == nullptr) break;
    list.push_back(*best);
  }
  // Only splits bound a work group's share of a depth that varies.
  if (varies.k != 0 && std::ranges::none_of(list, &Tiling::is_split)) {
    list.emplace_back(Tiling(list[0])).is_split = true;
  }
  return list;
}

std::string to_text(const Tiling& tiling) {
  constexpr std::array kNames = {"registers", "cooperative", "vector", "cooperative streamed"};
  std::string name =
      text("{} {}x{}x{} on {}x{}x{}", kNames[static_cast<size_t>(tiling.kernel)], tiling.m,
           tiling.n, tiling.k, tiling.grid_m, tiling.grid_n, tiling.grid_k);
  if (tiling.buffers > 0) name += " staged";
  if (const auto& box = tiling.box)
    name += text(" as {}x{}x{}", box->images, box->height, box->width);
  return name;
}

}  // namespace dmlx::vulkan
