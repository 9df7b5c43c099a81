#include "backends/vulkan/lowering/tiling.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "backends/vulkan/lowering/builder.h"

namespace dmlx::vulkan {
namespace {

constexpr size_t kMostTilings = 12;
constexpr int64_t kMostVectorRows = 4;
// Bounds a work group's time, and the rounding error of its sums.
constexpr int64_t kMostSlabs = 1024;
constexpr int64_t kMostPartialSums = int64_t{1} << 26;

// {m, n, k, grid_m, grid_n, grid_k}
using Layout = std::array<int64_t, 6>;

constexpr Layout kRegisterLayouts[] = {
    {128, 128, 16, 16, 16, 1}, {128, 64, 16, 16, 8, 1}, {64, 64, 16, 16, 8, 1},
    {64, 64, 32, 16, 16, 1},   {128, 32, 16, 32, 8, 1}, {32, 64, 32, 16, 16, 1},
    {32, 32, 32, 16, 8, 1},    {64, 16, 16, 32, 4, 1},  {16, 16, 16, 16, 4, 1},
    {8, 64, 32, 8, 16, 1},     {64, 4, 16, 64, 1, 1},
};

// With m, n and k counted in fragments.
constexpr Layout kCooperativeLayouts[] = {
    {8, 16, 2, 2, 4, 1}, {8, 16, 3, 2, 4, 1}, {16, 8, 2, 4, 2, 1}, {8, 12, 4, 2, 4, 1},
    {12, 8, 4, 4, 2, 1}, {8, 8, 4, 2, 2, 1},  {8, 8, 4, 2, 4, 1},  {8, 6, 4, 4, 2, 1},
    {8, 4, 4, 4, 2, 1},  {8, 4, 4, 2, 2, 1},  {4, 8, 4, 2, 4, 1},  {4, 4, 2, 2, 2, 1},
    {4, 4, 4, 2, 2, 1},  {4, 4, 8, 2, 2, 2},  {4, 6, 2, 2, 2, 1},  {8, 2, 2, 4, 1, 1},
    {4, 2, 4, 4, 1, 1},  {4, 2, 8, 2, 1, 4},  {2, 4, 8, 1, 2, 4},  {4, 3, 2, 4, 1, 1},
    {2, 2, 4, 2, 1, 2},  {2, 2, 8, 2, 1, 4},  {2, 2, 16, 1, 1, 8}, {1, 2, 16, 1, 1, 8},
    {8, 1, 2, 4, 1, 1},  {4, 6, 1, 4, 1, 1},
};

// One core of a current GPU, in clock cycles. Only the ratios matter.
constexpr double kMatrixProductsPerCycle = 1024;
constexpr double kPlainProductsPerCycle = 128;
constexpr double kSharedBytesPerCycle = 128;
constexpr double kCacheBytesPerCycle = 32;
constexpr double kLoadLatency = 700;
constexpr double kKernelLatency = 5000;
constexpr double kRegistersPerCore = 65536;

double real(int64_t value) { return static_cast<double>(value); }

// Two slabs if they fit and pay, and nothing if one does not.
std::optional<Tiling> fitted(Tiling tiling, int64_t slab_bytes, int64_t least_bytes,
                             const ProductSize& size, const Capabilities& capabilities) {
  tiling.stages = size.k > 2 * tiling.k && 2 * slab_bytes <= capabilities.shared_memory ? 2 : 1;
  tiling.shared_bytes = std::max(tiling.stages * slab_bytes, least_bytes);
  if (tiling.shared_bytes > capabilities.shared_memory || tiling.threads > kThreads) return {};
  return tiling;
}

std::optional<Tiling> register_tiling(const Layout& layout, const ProductSize& size,
                                      const Capabilities& capabilities) {
  const auto [m, n, k, grid_m, grid_n, grid_k] = layout;
  const Tiling tiling{ProductKernel::Registers, m, n, k, grid_m, grid_n, grid_k, grid_m * grid_n};
  const int64_t item = item_size(accumulator_type(size.dtype));
  return fitted(tiling, (m + n) * (k + 4) * std::max<int64_t>(item, 4), 0, size, capabilities);
}

std::optional<Tiling> cooperative_tiling(const Layout& layout, const ProductSize& size,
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
  return fitted(tiling, 2 * (tiling.m * (tiling.k + 8) + b_items), band_bytes, size, capabilities);
}

// Each thread takes up to four runs of four elements at a time.
Tiling vector_tiling(const ProductSize& size, int64_t team) {
  const int64_t threads = std::max<int64_t>(team, 128);
  const int64_t depth = 4 * team * std::min<int64_t>(ceil_div(size.k, 4 * team), 8);
  return {ProductKernel::Vector, size.m, threads / team, depth, 1, threads / team, team, threads};
}

// What one slab costs a core that has enough other work to hide latency.
double slab_cycles(const Tiling& tiling, const ProductSize& size) {
  const double products = real(tiling.m * tiling.n * tiling.k);
  const double fetched = real((tiling.m + tiling.n) * tiling.k * item_size(size.dtype));
  if (tiling.kernel == ProductKernel::Vector) {
    return real(tiling.n * tiling.k * item_size(size.dtype)) / kCacheBytesPerCycle +
           real(tiling.threads) * std::log2(real(tiling.grid_k)) / 64;
  }
  const bool is_cooperative = tiling.kernel == ProductKernel::Cooperative;
  const double reread = real((tiling.m * tiling.grid_n + tiling.n * tiling.grid_m) * tiling.k);
  const double shared = (fetched + reread * (is_cooperative ? 2 : 1.5)) / kSharedBytesPerCycle;
  const double arithmetic =
      products / (is_cooperative ? kMatrixProductsPerCycle : kPlainProductsPerCycle);
  return std::max({arithmetic + shared / 2, shared, fetched / kCacheBytesPerCycle});
}

double estimated_cycles(const Tiling& tiling, const ProductSize& size, int64_t cores) {
  const int64_t tiles = size.batches * ceil_div(size.m, tiling.m) * ceil_div(size.n, tiling.n);
  const double groups = real(ceil_div(tiles * tiling.splits, cores));
  const double sums = real(tiling.m * tiling.n * tiling.grid_k);
  const double registers =
      sums + real((tiling.m + tiling.n) * tiling.k) / 2 + real(tiling.threads) * 64;
  const double resident = std::clamp(std::floor(kRegistersPerCore / registers), 1.0, groups);
  const double slabs = real(ceil_div(ceil_div(size.k, tiling.k), tiling.splits));
  const double slab = slab_cycles(tiling, size);
  const double storing = sums / 16;
  const double alone = slabs * std::max(kLoadLatency, slab * 1.3) + 2 * kLoadLatency + storing;
  double cycles = std::max(groups * (slabs * slab + storing), std::ceil(groups / resident) * alone);
  if (tiling.splits > 1) {
    const double partial_bytes = real(size.batches * size.m * size.n * tiling.splits * 4);
    cycles += kKernelLatency + 2 * partial_bytes / (kCacheBytesPerCycle / 2 * real(cores));
  }
  return cycles;
}

Tiling with_best_split(Tiling tiling, const ProductSize& size, int64_t cores) {
  const int64_t slabs = ceil_div(size.k, tiling.k);
  const int64_t least = ceil_div(slabs, kMostSlabs);
  const int64_t most = std::min(slabs, kMostPartialSums / (size.batches * size.m * size.n));
  Tiling best = tiling;
  for (int64_t wanted = least; wanted == least || wanted <= most; wanted += ceil_div(wanted, 2)) {
    tiling.splits = ceil_div(slabs, ceil_div(slabs, wanted));
    tiling.cycles = estimated_cycles(tiling, size, cores);
    if (wanted == least || tiling.cycles < best.cycles) best = tiling;
  }
  return best;
}

std::vector<Tiling> possible_tilings(const ProductSize& size, const Capabilities& capabilities) {
  std::vector<Tiling> tilings;
  const auto add = [&](const auto& layouts, auto make) {
    for (const Layout& layout : layouts) {
      if (const auto tiling = make(layout, size, capabilities)) tilings.push_back(*tiling);
    }
  };
  const bool sums_in_float32 = accumulator_type(size.dtype) == DType::Float32;
  if (size.m <= kMostVectorRows && !size.b_along_n && sums_in_float32) {
    for (int64_t team = 8; team <= kThreads; team *= 2)
      tilings.push_back(vector_tiling(size, team));
  } else if (size.dtype == DType::Float16 && capabilities.fragment) {
    add(kCooperativeLayouts, cooperative_tiling);
  } else {
    add(kRegisterLayouts, register_tiling);
  }
  return tilings;
}

}  // namespace

std::vector<Tiling> rank_tilings(const ProductSize& size, const Capabilities& capabilities) {
  std::vector<Tiling> tilings = possible_tilings(size, capabilities);
  for (Tiling& tiling : tilings) tiling = with_best_split(tiling, size, capabilities.cores);
  std::ranges::stable_sort(tilings, {}, &Tiling::cycles);
  if (tilings.size() > kMostTilings) tilings.erase(tilings.begin() + kMostTilings, tilings.end());
  return tilings;
}

std::string to_text(const Tiling& tiling) {
  constexpr std::array<std::string_view, 3> kNames = {"registers", "cooperative", "vector"};
  return text("{} {}x{}x{} on {}x{}x{}{}", kNames[static_cast<size_t>(tiling.kernel)], tiling.m,
              tiling.n, tiling.k, tiling.grid_m, tiling.grid_n, tiling.grid_k,
              tiling.splits > 1 ? text(" split {}", tiling.splits) : "");
}

}  // namespace dmlx::vulkan
