// The gradient of a 3 x 3 convolution's weights, as the transpose of Winograd's F(4 x 4, 3 x 3).
// Both the input's tiles and those of the output's gradient become 36 points. Each point's products
// are summed over all tiles, and only those sums go back to nine taps.
#include "backends/cpu/convolution.h"
#include "backends/cpu/winograd.h"

namespace dmlx::cpu {
namespace {

constexpr int64_t kSide = 4;
constexpr int64_t kPoints = 36;
constexpr int64_t kTaps = 9;
// Of the filters and the channels in a block. Its sums and a pass's points share the cache.
constexpr int64_t kWidth = 64;
constexpr int64_t kPassTiles = 24;
// The extra cache line keeps the points out of one another's sets.
constexpr int64_t kTileStride = kPassTiles * kWidth + 16;
constexpr int64_t kSumStride = kWidth * kWidth + 16;

class WeightGradient final : public Task {
 public:
  WeightGradient(Builder& builder, const Step& step)
      : kernels_(builder.kernels()),
        window_(window_of(step)),
        grid_(window_, kSide),
        x_(builder.place(step.operands[0])),
        g_(builder.place(step.operands[1])),
        output_(builder.place(step.output)),
        across_(ceil_div(window_.channels, kWidth)),
        blocks_(across_ * ceil_div(window_.filters, kWidth)),
        size_(element_count(step.output.shape)),
        x_scratch_(builder.scratch(4 * kPoints * kTileStride)),
        g_scratch_(builder.scratch(4 * kPoints * kTileStride)),
        sums_scratch_(builder.scratch(4 * kPoints * kSumStride)) {
    const std::vector<float> weights = tap_weights(kSide);
    for (int64_t i = 0; i < kTaps * kPoints; ++i) {
      factors_.push_back(weights[i % kPoints * kTaps + i / kPoints]);
    }
    // With few blocks, the threads share out the tiles too. Short sums also round less.
    constexpr int64_t kLongestPart = 1024;
    const int64_t wanted =
        std::max(ceil_div(4 * builder.threads(), blocks_), ceil_div(grid_.tiles, kLongestPart));
    part_tiles_ = std::max(ceil_div(grid_.tiles, wanted), 2 * kPassTiles);
    parts_ = ceil_div(grid_.tiles, part_tiles_);
    partial_ = parts_ > 1 ? builder.workspace(4 * parts_ * size_) : output_;
  }

  std::string_view method() const override { return "winograd 4x4"; }

  void run(const Frame& frame) const override {
    frame.parallel(parts_ * blocks_, [&](int64_t item, std::byte* scratch) {
      const int64_t filter = item % blocks_ / across_ * kWidth;
      const int64_t channel = item % across_ * kWidth;
      const Tile block = {filter, std::min(kWidth, window_.filters - filter), channel,
                          std::min(kWidth, window_.channels - channel)};
      run_block(frame, block, item / blocks_, scratch);
    });
    if (parts_ > 1) add_parts(frame);
  }

 private:
  // That of the convolution itself.
  static Window window_of(Step step) {
    std::swap(step.output, step.operands[1]);
    return Window(step);
  }

  // A block's rows are filters, and its columns channels.
  void run_block(const Frame& frame, const Tile& block, int64_t part, std::byte* scratch) const {
    auto* inputs = reinterpret_cast<float*>(scratch + x_scratch_);
    auto* gradients = reinterpret_cast<float*>(scratch + g_scratch_);
    auto* sums = reinterpret_cast<float*>(scratch + sums_scratch_);
    const int64_t begin = part * part_tiles_;
    const int64_t end = std::min(grid_.tiles, begin + part_tiles_);
    for (int64_t first = begin, count = 0; first < end; first += count) {
      count = ceil_div(end - first, ceil_div(end - first, kPassTiles));
      transform(frame, block, first, count, inputs, gradients);
      // The left operand lies transposed, so each of its columns is a segment.
      Product product = {};
      product.rows = block.rows;
      product.a_stride = product.depth = 1;
      product.segments = count;
      product.segment_stride = product.b_stride = product.c_stride = kWidth;
      product.accumulates = first > begin;
      for (int64_t point = 0; point < kPoints; ++point) {
        product.a = gradients + point * kTileStride;
        multiply(product, inputs + point * kTileStride, sums + point * kSumStride, block.columns);
      }
    }
    Product product = {};
    product.rows = kTaps;
    product.a = factors_.data();
    product.a_stride = product.depth = kPoints;
    product.segments = 1;
    product.b_stride = kSumStride;
    product.c_stride = window_.channels;
    float* taps = frame.at<float>(partial_) + part * size_ + block.column;
    for (int64_t row = 0; row < block.rows; ++row) {
      multiply(product, sums + row * kWidth, taps + (block.row + row) * kTaps * window_.channels,
               block.columns);
    }
  }

  void multiply(Product product, const float* b, float* c, int64_t columns) const {
    product.b_type = DType::Float32;
    for (int64_t done = 0; done < columns; done += kernels_.panel) {
      product.columns = std::min(kernels_.panel, columns - done);
      product.b = b + done;
      product.c = c + done;
      kernels_.multiply(product);
    }
  }

  void transform(const Frame& frame, const Tile& block, int64_t first, int64_t count, float* inputs,
                 float* gradients) const {
    WinogradTile x = {};
    x.channels = block.columns;
    x.image = frame.at<float>(x_) + block.column;
    WinogradTile g = {};
    g.channels = block.rows;
    g.image = frame.at<float>(g_) + block.row;
    g.strides = {window_.x.output * window_.filters, window_.filters};
    x.point_stride = g.point_stride = kTileStride;
    grid_.for_each_tile(first, count, [&](int64_t i, int64_t image, int64_t row, int64_t column) {
      aim_at_input(x, window_, image, row, column);
      x.points = inputs + i * kWidth;
      kernels_.to_winograd[kSide](x);
      g.offset = (image * window_.y.output + row) * g.strides.row + column * g.strides.column;
      g.end = {window_.y.output - row, window_.x.output - column};
      g.points = gradients + i * kWidth;
      kernels_.spread_winograd(g);
    });
  }

  void add_parts(const Frame& frame) const {
    const Loop add = kernels_.float_loop(Op::Add, Uniform::Neither);
    frame.parallel_ranges(size_, parts_, [&](int64_t begin, int64_t end, std::byte* /*scratch*/) {
      const float* parts = frame.at<float>(partial_) + begin;
      float* total = frame.at<float>(output_) + begin;
      for (int64_t part = 1; part < parts_; ++part) {
        add(total, part == 1 ? parts : total, parts + part * size_, nullptr, end - begin);
      }
    });
  }

  const Kernels& kernels_;
  Window window_;
  TileGrid grid_;
  Place x_;
  Place g_;
  Place output_;
  int64_t across_;
  int64_t blocks_;
  int64_t size_;
  int64_t x_scratch_;
  int64_t g_scratch_;
  int64_t sums_scratch_;
  std::vector<float> factors_;  // [taps, points]
  int64_t part_tiles_ = 0;
  int64_t parts_ = 0;
  Place partial_;
};

}  // namespace

bool has_weight_gradient(const Node& node) {
  const Attributes& given = node.attributes;
  const Shape ones = {1, 1};
  return node.dtype != DType::Float64 && given.window == Shape{3, 3} && given.steps == ones &&
         given.dilations == ones && given.groups == 1 &&
         std::min(hint(node.shape[0]), hint(node.shape[1])) >= kFewestWinogradChannels;
}

TaskPtr make_weight_gradient(Builder& builder, const Step& step) {
  return std::make_unique<WeightGradient>(builder, step);
}

}  // namespace dmlx::cpu
