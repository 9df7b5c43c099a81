// What Winograd's convolution and the gradient of its weights share.
#pragma once

#include <vector>

#include "backends/cpu/formula.h"
#include "backends/cpu/window.h"

namespace dmlx::cpu {

// The weight of each of the nine taps in each point, as [points, 9].
std::vector<float> tap_weights(int64_t side);

// The squares of `side` by `side` pixels that cover the output, counted through the whole batch.
struct TileGrid {
  TileGrid(const Window& window, int64_t side)
      : side(side),
        points((side + 2) * (side + 2)),
        down(ceil_div(window.y.output, side)),
        across(ceil_div(window.x.output, side)),
        tiles(window.batch * down * across) {}

  // Calls `visit(index, image, row, column)` with the first output pixel of `count` tiles.
  template <class Visit>
  void for_each_tile(int64_t first, int64_t count, const Visit& visit) const {
    int64_t column = first % across;
    int64_t row = first / across % down;
    int64_t image = first / across / down;
    for (int64_t index = 0; index < count; ++index) {
      visit(index, image, row * side, column * side);
      if (++column < across) continue;
      column = 0;
      if (++row < down) continue;
      row = 0;
      ++image;
    }
  }

  int64_t side;
  int64_t points;
  int64_t down;
  int64_t across;
  int64_t tiles;
};

// Points the tile at the input under the output's tile that starts at this pixel.
inline void aim_at_input(WinogradTile& tile, const Window& window, int64_t image, int64_t row,
                         int64_t column) {
  const WindowAxis& x = window.x;
  const WindowAxis& y = window.y;
  tile.strides = {x.input * window.input_pitch, window.input_pitch};
  tile.first = {y.pad - row, x.pad - column};
  tile.end = {tile.first.row + y.input, tile.first.column + x.input};
  tile.offset =
      ((image * y.input - tile.first.row) * x.input - tile.first.column) * window.input_pitch;
}

}  // namespace dmlx::cpu
