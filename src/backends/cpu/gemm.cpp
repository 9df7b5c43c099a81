#include "backends/cpu/gemm.h"

#include <bit>
#include <limits>
#include <utility>

namespace dmlx::cpu {
namespace {

// Up to this many rows, a product is bound by reading b, which is then best read only once.
constexpr int64_t kFewRows = 2 * kTileRows;
// Rows of an unpacked b that stream from memory side by side.
constexpr int64_t kStreams = 16;
constexpr int64_t kLineFloats = 16;
constexpr int64_t kShallowPass = 384;

// A wide panel streams from the second-level cache, and a narrow one stays in the first.
int64_t deepest_pass(const Kernels& kernels) {
  return kernels.panel > 16 ? 2 * kShallowPass : kShallowPass;
}

Finish from_column(Finish finish, int64_t column) {
  for (const float** values : {&finish.biases[0], &finish.biases[1], &finish.residual}) {
    if (*values != nullptr) *values += column;
  }
  return finish;
}

// Equal parts, none larger than `most`.
int64_t even_part(int64_t total, int64_t most) {
  return total <= most ? total : ceil_div(total, ceil_div(total, most));
}

}  // namespace

GemmShape shape_of_product(const Step& step) {
  const int64_t rows = step.output.shape.end()[-2];
  const int64_t columns = step.output.shape.back();
  return {element_count(step.output.shape) / (rows * columns), rows, step.operands[0].shape.back(),
          columns};
}

Stack::Stack(const View& view)
    : batches(view.shape, view.strides, view.shape.size() - 2),
      strides{view.strides.end()[-2], view.shape.back() == 1 ? 1 : view.strides.back()} {}

Blocks::Blocks(Builder& builder, const GemmShape& shape, FetchCosts costs)
    : shape_(shape),
      streams_(costs.right_is_packed && shape.batches == 1 && shape.rows <= kTileRows &&
               !builder.weights_stay_cached()) {
  if (streams_) {
    // A thread that had time to fetch ahead finishes early, and small blocks let it take on more.
    constexpr int64_t kLeastDepth = 512;
    rows_ = shape.rows;
    columns_ =
        std::min(shape.columns, builder.kernels().panel * ceil_div(kLeastDepth, shape.depth));
  } else {
    const auto bits = [](double cost) { return std::bit_cast<int64_t>(cost); };
    const auto [cut, is_new] =
        builder.cuts().try_emplace({shape.batches, shape.rows, shape.depth, shape.columns,
                                    bits(costs.left), bits(costs.right), costs.left_stays});
    if (is_new) cut->second = choose(builder, costs);
    std::tie(rows_, columns_) = cut->second;
  }
  down_ = ceil_div(shape.rows, rows_);
  across_ = ceil_div(shape.columns, columns_);
}

// Tries cuts from the coarsest that the cache allows, and keeps the one that should finish first.
std::pair<int64_t, int64_t> Blocks::choose(const Builder& builder, FetchCosts costs) const {
  const GemmShape& shape = shape_;
  const int64_t panel = builder.kernels().panel;
  const int64_t cache = builder.engine().cache_bytes / 4;
  const int64_t pass = even_part(shape.depth, deepest_pass(builder.kernels()));
  // With all of b in cache, short blocks walk through a and c in order, at no cost.
  const bool resident = shape.depth * shape.columns <= cache / 2;
  const int64_t most_rows =
      resident ? 16 * kTileRows : std::min<int64_t>(cache * 5 / 8 / pass, 44 * kTileRows);
  const int64_t fewest_down = ceil_div(shape.rows, most_rows);
  const int64_t panels = ceil_div(shape.columns, panel);
  const int64_t tallest = ceil_div(shape.rows, fewest_down);
  // A block's results stay in cache between passes, unless each block has to copy its part of a.
  const int64_t fewest_across =
      costs.left_stays ? ceil_div(panels, std::max<int64_t>(1, cache * 3 / 8 / tallest / panel))
                       : 1;

  const bool tiny = shape.rows * shape.columns < (1 << 16) / shape.depth;
  const int64_t finest = tiny || builder.threads() == 1 ? 1 : 16 * builder.threads();
  double best = std::numeric_limits<double>::infinity();
  std::pair<int64_t, int64_t> cut;
  for (int64_t down = 0, rows = 0; down < finest; down += 1 + down / 8) {
    const int64_t taller = std::exchange(
        rows, std::min(shape.rows, round_up(ceil_div(shape.rows, fewest_down + down), kTileRows)));
    if (rows == taller) continue;
    for (int64_t across = 0, columns = 0; across < finest; across += 1 + across / 8) {
      const int64_t wider = std::exchange(
          columns, std::min(shape.columns, ceil_div(panels, fewest_across + across) * panel));
      if (columns == wider) continue;
      const double time = estimate(builder, costs, rows, columns);
      if (time >= best) continue;
      best = time;
      cut = {rows, columns};
    }
  }
  return cut;
}

// Cycles for each unit of depth. Finer cuts fetch more, but leave the threads less to wait for at
// the end: cores differ in speed from moment to moment, so that wait is a good part of a block.
double Blocks::estimate(const Builder& builder, FetchCosts costs, int64_t rows,
                        int64_t columns) const {
  constexpr double kCyclesPerBlock = 600;
  // Few rows wait on memory instead, which long runs of b serve best.
  const double wait = shape_.rows <= 2 * kFewRows ? 0.05 : 0.35;
  const auto real = [](int64_t value) { return static_cast<double>(value); };
  const int64_t cache = builder.engine().cache_bytes / 4;
  const int64_t across = ceil_div(shape_.columns, columns);
  const int64_t down = ceil_div(shape_.rows, rows);
  const int64_t turns = ceil_div(shape_.batches * down * across, builder.threads());
  if (costs.left_stays && rows * shape_.depth <= cache * 5 / 8)
    costs.left /= real(std::min(turns, across));
  if (shape_.depth * shape_.columns <= cache / 4)
    costs.right /= real(std::min(down, ceil_div(turns, across)));
  const double each = real(rows * columns) / real(2 * builder.kernels().lanes) +
                      costs.left * real(rows) + costs.right * real(columns) +
                      kCyclesPerBlock / real(shape_.depth);
  return each * (real(turns) + wait);
}

Tile Blocks::tile(int64_t index) const {
  const int64_t row = index / across_ % down_ * rows_;
  const int64_t column = index % across_ * columns_;
  return {row, std::min(rows_, shape_.rows - row), column,
          std::min(columns_, shape_.columns - column)};
}

Gemm::Gemm(Builder& builder, const Blocks& blocks, int64_t depth, const PanelLayout* layout)
    : kernels_(builder.kernels()),
      prefetches_(blocks.most_rows() > kFewRows || !builder.weights_stay_cached()),
      pass_depth_(
          even_part(depth, deepest_pass(kernels_) * (blocks.most_rows() <= kFewRows ? 4 : 1))) {
  if (layout == nullptr || (layout->dtype != DType::Float32 && blocks.most_rows() > kFewRows)) {
    panel_scratch_ = builder.scratch(4 * pass_depth_ * kernels_.panel);
  }
}

void Gemm::copy_left(Builder& builder, const Blocks& blocks, int64_t column_stride) {
  // The copy shares the cache with its source.
  pass_depth_ = even_part(pass_depth_, kShallowPass);
  left_scratch_ = builder.scratch(4 * blocks.most_rows() * (pass_depth_ + 2 * kLineFloats));
  left_column_stride_ = column_stride;
}

// A pass takes whole segments, or a part of one.
Product Gemm::pass_of(const Product& block, int64_t start, int64_t pass_depth,
                      std::byte* scratch) const {
  Product pass = block;
  if (block.depth * block.segments > pass_depth) {
    const int64_t segment = start / block.depth;
    const int64_t within = start % block.depth;
    pass.a += segment * block.segment_stride + within * left_column_stride_;
    pass.depth = std::min(even_part(block.depth, pass_depth), block.depth - within);
    pass.segments = std::clamp<int64_t>(pass_depth / block.depth, 1, block.segments - segment);
  }
  if (left_scratch_) {
    // An odd number of cache lines apart, the rows fall in different sets.
    const int64_t stride = (ceil_div(pass.depth, kLineFloats) | 1) * kLineFloats;
    auto* copy = reinterpret_cast<float*>(scratch + *left_scratch_);
    kernels_.copy(copy, {stride, 1}, pass.a, {block.a_stride, left_column_stride_}, pass.rows,
                  pass.depth, 4);
    pass.a = copy;
    pass.a_stride = stride;
  }
  return pass;
}

// `supply(product, start, column)` points the product at b, from that row and column of the block.
template <class Supply>
void Gemm::run_passes(const Product& block, int64_t pass_depth, std::byte* scratch,
                      const Supply& supply) const {
  const int64_t depth = block.depth * block.segments;
  for (int64_t start = 0; start < depth;) {
    Product pass = pass_of(block, start, pass_depth, scratch);
    const int64_t end = start + pass.depth * pass.segments;
    pass.accumulates = start > 0;
    for (int64_t column = 0; column < block.columns; column += kernels_.panel) {
      pass.columns = std::min(kernels_.panel, block.columns - column);
      pass.c = block.c + column;
      pass.finish = end == depth ? from_column(block.finish, column) : Finish{};
      supply(pass, start, column);
      kernels_.multiply(pass);
    }
    start = end;
  }
}

void Gemm::run(const Product& block, const PanelLayout& layout, const std::byte* panels,
               int64_t matrix, int64_t first, std::byte* scratch, int64_t skipped) const {
  const auto address = [&](int64_t start, int64_t column) {
    return panels + layout.offset(matrix, column) +
           (skipped + start) * layout.width(column) * layout.item_bytes();
  };
  run_passes(block, pass_depth_, scratch, [&](Product& pass, int64_t start, int64_t column) {
    const int64_t depth = pass.depth * pass.segments;
    column += first;
    pass.b = address(start, column);
    pass.b_stride = layout.width(column);
    pass.b_type = layout.dtype;

    // After the last pass, this thread most likely goes on to the next columns.
    const int64_t next = column + layout.panel;
    const bool again =
        next >= first + block.columns && start + depth < block.depth * block.segments;
    const int64_t next_start = again ? start + depth : (next < first + block.columns ? start : 0);
    pass.upcoming = address(next_start, again ? first : (next < layout.columns ? next : 0));
    pass.upcoming_bytes = prefetches_ ? depth * layout.panel * layout.item_bytes() : 0;

    if (layout.dtype != DType::Float32 && pass.rows > kFewRows) {
      kernels_.cast_loop(layout.dtype, DType::Float32)(scratch + panel_scratch_, pass.b, nullptr,
                                                       nullptr, depth * layout.panel);
      pass.b = scratch + panel_scratch_;
      pass.b_type = DType::Float32;
    }
  });
}

void Gemm::run(const Product& block, const float* b, Strides2 strides, std::byte* scratch) const {
  const bool compact = std::abs(strides.row) <= 2 * kernels_.panel;
  const bool in_place = strides.column == 1 && (compact || block.rows <= 2 * kFewRows);
  const int64_t pass_depth = in_place && !compact ? std::min(kStreams, pass_depth_) : pass_depth_;
  run_passes(block, pass_depth, scratch, [&](Product& pass, int64_t start, int64_t column) {
    const float* from = b + start * strides.row + column * strides.column;
    const int64_t width = (pass.columns + kernels_.lanes - 1) & -kernels_.lanes;
    pass.b_type = DType::Float32;
    pass.b = from;
    pass.b_stride = strides.row;
    if (in_place && width == pass.columns) return;
    auto* panel = reinterpret_cast<float*>(scratch + panel_scratch_);
    pack_rows(kernels_, panel, width, from, strides, pass.depth, pass.columns);
    pass.b = panel;
    pass.b_stride = width;
  });
}

}  // namespace dmlx::cpu
