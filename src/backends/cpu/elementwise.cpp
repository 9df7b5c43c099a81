// Element-wise steps, which include every copy, transpose, concatenation and pad.
#include "backends/cpu/formula.h"
#include "plan/layout.h"

namespace dmlx::cpu {
namespace {

// The axis, other than the last, along which a view's elements are neighbours. Reading such a view
// by whole rows would use one element of each cache line.
std::optional<size_t> crossing_axis(const View& view) {
  if (std::abs(view.strides.back()) <= 1) return std::nullopt;
  for (size_t axis = 0; axis + 1 < view.shape.size(); ++axis) {
    if (view.shape[axis] > 1 && std::abs(view.strides[axis]) == 1) return axis;
  }
  return std::nullopt;
}

std::optional<size_t> crossing_axis(const Step& step) {
  for (const View& load : step.loads) {
    if (const auto axis = crossing_axis(load)) return axis;
  }
  return crossing_axis(step.output);
}

// A crossing axis becomes the fastest of the rows, so that a tile is a patch of both layouts.
Formula formula_for(Builder& builder, const Step& step) {
  const auto crossing = crossing_axis(step);
  if (!crossing) return {builder, step.formula, step.loads, step.output};
  Axes order = all_axes(step.output.shape.size());
  const auto moved = order.begin() + static_cast<int64_t>(*crossing);
  std::rotate(moved, moved + 1, order.end() - 1);
  std::vector<View> loads = step.loads;
  for (View& load : loads) load = transposed(load, order);
  return {builder, step.formula, loads, transposed(step.output, order)};
}

class Elementwise final : public Task {
 public:
  Elementwise(Builder& builder, const Step& step)
      : formula_(formula_for(builder, step)),
        columns_(step.output.shape.back()),
        rows_(element_count(step.output.shape) / columns_) {
    constexpr int64_t kPatchRows = 16;
    const int64_t least_rows = crossing_axis(step) ? std::min(rows_, kPatchRows) : 1;
    tile_columns_ = std::min(columns_, Formula::kTileElements / least_rows);
    tile_rows_ =
        tile_columns_ >= Formula::kWideRow ? least_rows : Formula::kTileElements / tile_columns_;
    if (tile_rows_ > kPatchRows) tile_rows_ -= tile_rows_ % kPatchRows;
    across_ = ceil_div(columns_, tile_columns_);
    tiles_ = across_ * ceil_div(rows_, tile_rows_);
  }

  void run(const Frame& frame) const override {
    if (tiles_ == 1) return formula_.run_tile(frame, {0, rows_, 0, columns_}, frame.scratch);
    const int64_t cost = formula_.cost() * std::min(rows_, tile_rows_) * tile_columns_ / 2;
    frame.parallel_ranges(tiles_, cost, [&](int64_t begin, int64_t end, std::byte* scratch) {
      int64_t row = begin / across_ * tile_rows_;
      int64_t column = begin % across_ * tile_columns_;
      for (int64_t tile = begin; tile < end; ++tile) {
        formula_.run_tile(frame,
                          {row, std::min(tile_rows_, rows_ - row), column,
                           std::min(tile_columns_, columns_ - column)},
                          scratch);
        column += tile_columns_;
        if (column >= columns_) {
          column = 0;
          row += tile_rows_;
        }
      }
    });
  }

 private:
  Formula formula_;
  int64_t columns_;
  int64_t rows_;
  int64_t tile_rows_;
  int64_t tile_columns_;
  int64_t across_;
  int64_t tiles_;
};

}  // namespace

TaskPtr make_elementwise(Builder& builder, const Step& step) {
  return std::make_unique<Elementwise>(builder, step);
}

}  // namespace dmlx::cpu
