#include "backends/cpu/gemm.h"

#include <limits>

#include "backends/cpu/hardware.h"
#include "backends/cpu/knob.h"

namespace dmlx::cpu {
namespace {

// Up to this many rows, a product is bound by reading b, which is then best read only once.
constexpr int64_t kFewRows = 2 * kTileRows;
// Rows of an unpacked b that stream from memory side by side.
constexpr int64_t kStreams = 16;
constexpr int64_t kLineFloats = 16;

int64_t deepest_pass() { return knob("KC", 512); }

// Equal parts, none larger than `most`.
int64_t even_part(int64_t total, int64_t most) {
  return total <= most ? total : ceil_div(total, ceil_div(total, most));
}

}  // namespace

// Tries a few cuts, from the coarsest that the cache allows, and keeps the one that should finish
// first. Finer cuts fetch more but balance better.
Blocks::Blocks(const Builder& builder, const GemmShape& shape, double left_cost, double right_cost)
    : shape_(shape) {
  const Kernels& kernels = builder.kernels();
  const int64_t threads = builder.threads();
  const int64_t cache = core_cache_bytes() / 4;
  const int64_t pass = even_part(shape.depth, deepest_pass());
  const bool resident = shape.depth * shape.columns <= cache * knob("RES", 30) / 100;
  const int64_t most_rows =
      resident ? knob("RROWS", 48) : std::min<int64_t>(cache / 2 / pass, knob("MROWS", 264));
  const int64_t fewest_down = ceil_div(shape.rows, most_rows);
  const int64_t panels = ceil_div(shape.columns, kernels.panel);
  const int64_t tallest = ceil_div(shape.rows, fewest_down);
  const int64_t fewest_across =
      ceil_div(panels, std::max<int64_t>(1, cache * 3 / 8 / tallest / kernels.panel));
  if (resident) right_cost /= static_cast<double>(ceil_div(fewest_down, threads));

  double best = std::numeric_limits<double>::infinity();
  const int64_t choices = shape.rows * shape.columns < (1 << 16) / shape.depth ? 1 : 2 * threads;
  for (int64_t down = fewest_down; down < fewest_down + choices; ++down) {
    const int64_t rows = std::min(shape.rows, round_up(ceil_div(shape.rows, down), kTileRows));
    for (int64_t across = fewest_across; across < fewest_across + choices; ++across) {
      const int64_t columns = std::min(shape.columns, ceil_div(panels, across) * kernels.panel);
      const int64_t count =
          shape.batches * ceil_div(shape.rows, rows) * ceil_div(shape.columns, columns);
      const double each =
          static_cast<double>(rows * columns) / static_cast<double>(2 * kernels.lanes) +
          left_cost * static_cast<double>(rows) + right_cost * static_cast<double>(columns);
      const double time =
          each * (static_cast<double>(ceil_div(count, threads)) + knob("SLACK", 10) * 0.01);
      if (time >= best) continue;
      best = time;
      rows_ = rows;
      columns_ = columns;
    }
  }
  down_ = ceil_div(shape.rows, rows_);
  across_ = ceil_div(shape.columns, columns_);
}

Tile Blocks::tile(int64_t index) const {
  const int64_t row = index / across_ % down_ * rows_;
  const int64_t column = index % across_ * columns_;
  return {row, std::min(rows_, shape_.rows - row), column,
          std::min(columns_, shape_.columns - column)};
}

Gemm::Gemm(Builder& builder, const Blocks& blocks, int64_t depth, const PanelLayout* layout)
    : kernels_(builder.kernels()),
      pass_depth_(even_part(depth, deepest_pass() * (blocks.most_rows() <= kFewRows ? 4 : 1))) {
  if (layout == nullptr || layout->dtype != DType::Float32) {
    panel_scratch_ = builder.scratch(4 * pass_depth_ * kernels_.panel);
  }
}

void Gemm::copy_left(Builder& builder, const Blocks& blocks, int64_t column_stride) {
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
  const Finish& finish = block.finish;
  for (int64_t start = 0; start < depth;) {
    Product pass = pass_of(block, start, pass_depth, scratch);
    const int64_t end = start + pass.depth * pass.segments;
    pass.accumulates = start > 0;
    if (end < depth) pass.finish = {};
    for (int64_t column = 0; column < block.columns; column += kernels_.panel) {
      pass.columns = std::min(kernels_.panel, block.columns - column);
      pass.c = block.c + column;
      if (end == depth && finish.bias != nullptr) pass.finish.bias = finish.bias + column;
      if (end == depth && finish.residual != nullptr)
        pass.finish.residual = finish.residual + column;
      supply(pass, start, column);
      kernels_.multiply(pass);
    }
    start = end;
  }
}

void Gemm::run(const Product& block, const PanelLayout& layout, const std::byte* panels,
               int64_t matrix, int64_t first, std::byte* scratch) const {
  const auto address = [&](int64_t start, int64_t column) {
    return panels + layout.offset(matrix, column) +
           start * layout.width(column) * layout.item_bytes();
  };
  run_passes(block, pass_depth_, scratch, [&](Product& pass, int64_t start, int64_t column) {
    const int64_t depth = pass.depth * pass.segments;
    column += first;
    pass.b = address(start, column);
    pass.b_stride = layout.width(column);
    pass.b_type = layout.dtype;

    // After the last pass, this thread most likely goes on to the next columns.
    const int64_t next = column + layout.panel;
    const bool again = next >= first + block.columns && start + depth < layout.depth;
    const int64_t next_start = again ? start + depth : (next < first + block.columns ? start : 0);
    pass.upcoming = address(next_start, again ? first : (next < layout.columns ? next : 0));
    pass.upcoming_bytes = depth * layout.panel * layout.item_bytes();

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
  const bool in_place = strides.column == 1 && (compact || block.rows <= kFewRows);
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
