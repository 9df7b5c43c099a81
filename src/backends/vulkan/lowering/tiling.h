// The ways to cut a matrix product among work groups, and an estimate of which is fastest.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backends/vulkan/capabilities.h"
#include "tensor_desc.h"

namespace dmlx::vulkan {

inline double real(int64_t value) { return static_cast<double>(value); }

// Pixels of a convolution's output.
struct Box {
  int64_t images = 1;
  int64_t height = 1;
  int64_t width = 1;
};

// How many of `box` cover `whole`.
inline int64_t boxes_in(const Box& whole, const Box& box) {
  return ceil_div(whole.images, box.images) * ceil_div(whole.height, box.height) *
         ceil_div(whole.width, box.width);
}

struct WindowAxis {
  int64_t taps = 1;
  int64_t step = 1;
  int64_t dilation = 1;
};

struct ProductSize {
  DType dtype;
  int64_t batches = 1;
  Box output = {};  // without windows, each row is an image of one pixel
  int64_t n = 1;
  int64_t k = 1;
  bool b_along_n = false;  // b's rows are contiguous, not its columns
  // Whether the streamed kernel can read the operands. The rest is for that kernel alone.
  bool streams = false;
  bool b_in_fragments = false;
  WindowAxis down = {};
  WindowAxis across = {};

  int64_t m() const { return output.images * output.height * output.width; }
  int64_t taps() const { return down.taps * across.taps; }
  // K, once each tap's channels are padded to whole steps.
  int64_t depth() const;
};

// Each has its shaders/product_*.slang.
enum class ProductKernel : uint8_t { Registers, Cooperative, Vector, Streamed };

struct Tiling {
  ProductKernel kernel;
  int64_t m;  // a work group's results, and the depth that it takes at a time
  int64_t n;
  int64_t k;
  int64_t grid_m;  // how its subgroups or threads share them
  int64_t grid_n;
  int64_t grid_k;
  int64_t threads = 0;
  int64_t shared_bytes = 0;
  bool is_split = false;  // a second kernel adds up the products of its splits
  int64_t splits = 1;     // work groups along K
  double cycles = 0;
  // For the streamed kernel, which explains them:
  int64_t buffers = 0;
  int64_t ahead = 0;
  int64_t batch = 0;
  std::optional<Box> box = {};
};

int64_t tile_count(const Tiling& tiling, const ProductSize& size);
// As many as a core's registers and shared memory hold.
double resident_groups(int64_t group_registers, const Tiling& tiling, const Capabilities& device);

// Never empty; the fastest by estimate first.
std::vector<Tiling> rank_tilings(const ProductSize& size, const Capabilities& capabilities);
// A few tilings, each right at any size, that between them are fast at the sizes around `typical`.
// `varies` is 1 in each of the sizes that does, and else 0.
std::vector<Tiling> shortlist_tilings(const ProductSize& typical, const ProductSize& varies,
                                      const Capabilities& capabilities);
// Sets the cycles for this size, and the splits if it has them.
Tiling fitted(Tiling tiling, const ProductSize& size, const Capabilities& capabilities);
std::string to_text(const Tiling& tiling);  // but for its splits

}  // namespace dmlx::vulkan
