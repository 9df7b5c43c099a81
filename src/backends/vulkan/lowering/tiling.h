// The ways to cut a matrix product among work groups, and an estimate of which is fastest.
#pragma once

#include <string>
#include <vector>

#include "backends/vulkan/capabilities.h"
#include "tensor_desc.h"

namespace dmlx::vulkan {

struct ProductSize {
  DType dtype;
  int64_t batches;
  int64_t m;
  int64_t n;
  int64_t k;
  bool b_along_n;  // b's rows are contiguous, not its columns
};

// Each has its shaders/product_*.slang.
enum class ProductKernel : uint8_t { Registers, Cooperative, Vector };

struct Tiling {
  ProductKernel kernel;
  int64_t m;  // a work group's results, and the depth that it takes at a time
  int64_t n;
  int64_t k;
  int64_t grid_m;  // how its subgroups (Cooperative) or threads share them
  int64_t grid_n;
  int64_t grid_k;
  int64_t threads = 0;
  int64_t shared_bytes = 0;
  bool is_split = false;  // a second kernel adds up the products of its splits
  int64_t splits = 1;     // work groups along K
  double cycles = 0;
};

// Never empty; the fastest by estimate first.
std::vector<Tiling> rank_tilings(const ProductSize& size, const Capabilities& capabilities);
// A few tilings, each right at any size, that between them are fast at the sizes around `typical`.
// `varies` is 1 in each of the four sizes that does, and else 0.
std::vector<Tiling> shortlist_tilings(const ProductSize& typical, const ProductSize& varies,
                                      const Capabilities& capabilities);
// Sets the cycles for this size, and the splits if it has them.
Tiling fitted(Tiling tiling, const ProductSize& size, const Capabilities& capabilities);
std::string to_text(const Tiling& tiling);  // but for its splits

}  // namespace dmlx::vulkan
