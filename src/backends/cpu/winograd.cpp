// 3 x 3 convolution by Winograd's F(m x m, 3 x 3). Each tile of (m + 2)^2 input pixels is
// transformed into as many points, each point goes through its own matrix product over the
// channels, and the transform back gives m^2 output pixels. That takes up to 4 times fewer
// multiplications, for up to 4 times the weights.
#include "backends/cpu/winograd.h"

#include <array>
#include <utility>

#include "backends/cpu/convolution.h"
#include "backends/cpu/epilogue.h"

namespace dmlx::cpu {
namespace {

// The weight of tap `tap` in a point, along one axis: the filter as a polynomial at the point's
// place, over the value there of the input's transform. The last point is at infinity.
double tap_weight(int64_t side, int64_t point, int64_t tap) {
  if (point == side + 1) return tap == 2 ? 1 : 0;
  const std::span places(kWinogradPlaces[side - 2], side + 1);
  const double place = places[point];
  double weight = std::array{1.0, place, place * place}[tap];
  for (const double other : places) weight /= other == place ? 1 : place - other;
  return weight;
}

struct Tiling : TileGrid {
  Tiling(const Engine& engine, const Window& window, int64_t side) : TileGrid(window, side) {
    // A block's points stay in cache, beside all the weights if those fit too.
    const int64_t cache = engine.cache_bytes / 4;
    const bool resident = points * window.channels * window.filters <= cache * 5 / 8;
    const int64_t fitting = cache * 7 / 8 / (points * (window.channels + engine.kernels.panel));
    most_tiles = resident ? 2 * kTileRows : std::clamp(fitting, 3 * kTileRows, 16 * kTileRows);
  }

  int64_t most_tiles;  // in one block
};

// In cycles. The weights arrive from memory while the products run.
double estimate(const Kernels& kernels, const Window& window, int64_t rows, int64_t matrices,
                int64_t passes) {
  constexpr double kCyclesPerWeight = 0.6;
  const auto weights = static_cast<double>(matrices * window.channels * window.filters);
  const double products =
      weights * static_cast<double>(rows) / static_cast<double>(2 * kernels.lanes);
  const double fetches = weights * (kCyclesPerWeight + 0.2 * static_cast<double>(passes - 1));
  return std::max(products, fetches) + 0.25 * std::min(products, fetches);
}

int choose_side(const Engine& engine, const Window& window, std::optional<uint32_t> packed_sides) {
  const Kernels& kernels = engine.kernels;
  constexpr double kCyclesPerVector = 6;       // of a transform
  constexpr double kWorthwhile = 0.75;         // the extra weights and rounding must buy something
  constexpr double kAlreadyPacked = 0.7;       // and so must a further copy of the weights
  constexpr double kCyclesPerNewWeight = 0.6;  // to transform one and store it
  const auto discount = [&](int side) {
    return (packed_sides.value_or(0) >> side & 1) != 0 ? kAlreadyPacked : 1;
  };
  double best = discount(0) * kWorthwhile * estimate(kernels, window, window.pixels(), 9, 1);
  int choice = 0;
  for (int side = 2; side <= kLargestWinograd; ++side) {
    const Tiling tiling(engine, window, side);
    const int64_t vectors = ceil_div(window.channels + window.filters, kernels.lanes);
    const double time =
        estimate(kernels, window, tiling.tiles, tiling.points,
                 ceil_div(tiling.tiles, tiling.most_tiles)) +
        kCyclesPerVector * static_cast<double>(tiling.tiles * tiling.points * vectors) +
        (packed_sides ? 0 : kCyclesPerNewWeight) *
            static_cast<double>(tiling.points * window.channels * window.filters);
    if (discount(side) * time >= best) continue;
    best = discount(side) * time;
    choice = side;
  }
  return choice;
}

class Winograd final : public Task {
 public:
  Winograd(Builder& builder, const Step& step, const Tiling& tiling)
      : kernels_(builder.kernels()),
        window_(step),
        tiling_(tiling),
        name_(text("winograd {}x{}", tiling.side, tiling.side)),
        x_(builder.place(step.operands[0])),
        epilogue_(builder, step, true),
        layout_{1, tiling.points * window_.channels, window_.filters, kernels_.panel,
                kernels_.lanes},
        filters_(filter_matrices(window_, step.operands[1].strides)),
        factors_(tap_weights(tiling.side)) {
    const int64_t taps_bytes = window_.channels * kernels_.panel * 9 * 4;
    const auto pack = [&](const std::byte* values) {
      const Bytes packed = allocate_pages(layout_.bytes());
      const Bytes scratch = allocate_bytes(taps_bytes * builder.threads());
      transform_weights(builder.packing_frame(scratch.get(), taps_bytes),
                        reinterpret_cast<const float*>(values), packed.get());
      return Weight{packed, layout_.bytes()};
    };
    if (builder.is_constant(step.operands[1])) {
      constant_ = builder.packed(step.operands[1], Fingerprint().with(name_), pack)->data.get();
    } else {
      source_ = builder.place(step.operands[1]);
      workspace_ = builder.workspace(layout_.bytes());
      taps_scratch_ = builder.scratch(taps_bytes);
    }
    cut_blocks(builder.threads());
    // The extra cache line keeps a tile's points out of one another's sets.
    tile_floats_ = round_up(window_.channels, 16);
    input_stride_ = (block_tiles_ * tile_floats_) | 16;
    output_stride_ = (block_tiles_ * kernels_.panel) | 16;
    input_scratch_ = builder.scratch(4 * tiling.points * input_stride_);
    output_scratch_ = builder.scratch(4 * tiling.points * output_stride_);
    note_scratch_ = builder.scratch(sizeof(int64_t));
  }

  std::string_view method() const override { return name_; }

  void run(const Frame& frame) const override {
    if (constant_ == nullptr)
      transform_weights(frame, frame.at<float>(source_), frame.at(workspace_));
    const int64_t across = ceil_div(window_.filters, block_filters_);
    frame.hand_out(note_scratch_, int64_t{-1});
    frame.parallel(ceil_div(tiling_.tiles, block_tiles_) * across,
                   [&](int64_t item, std::byte* scratch) {
                     const int64_t tile = item / across * block_tiles_;
                     const int64_t filter = item % across * block_filters_;
                     run_block(frame,
                               {tile, std::min(block_tiles_, tiling_.tiles - tile), filter,
                                std::min(block_filters_, window_.filters - filter)},
                               scratch);
                   });
  }

 private:
  // With few tiles, the threads share out the filters too, and each transforms the input once.
  void cut_blocks(int64_t threads) {
    const int64_t panels = ceil_div(window_.filters, kernels_.panel);
    const int64_t down =
        std::max(ceil_div(tiling_.tiles, tiling_.most_tiles), ceil_div(threads, panels));
    block_tiles_ = ceil_div(tiling_.tiles, down);
    block_filters_ = down >= 8 * threads ? window_.filters : std::max<int64_t>(kernels_.panel, 32);
  }

  // Each panel is a product too: of a [points, 9] matrix and the nine taps' rows.
  void transform_weights(const Frame& frame, const float* values, std::byte* packed) const {
    PanelLayout untransformed = layout_;
    untransformed.depth = 9 * window_.channels;
    const auto transform = [&](int64_t panel, std::byte* own) {
      const int64_t column = panel * kernels_.panel;
      auto* taps = reinterpret_cast<float*>(own + taps_scratch_);
      filters_.pack(kernels_, untransformed, 0, column, values, taps);
      Product product = {};
      product.rows = tiling_.points;
      product.a = factors_.data();
      product.a_stride = product.depth = 9;
      product.segments = 1;
      product.b_stride = product.c_stride = window_.channels * layout_.width(column);
      product.b_type = DType::Float32;
      for (int64_t done = 0; done < product.b_stride; done += kernels_.panel) {
        product.columns = std::min(kernels_.panel, product.b_stride - done);
        product.b = taps + done;
        product.c = reinterpret_cast<float*>(packed + layout_.offset(0, column)) + done;
        kernels_.multiply(product);
      }
    };
    frame.parallel(ceil_div(window_.filters, kernels_.panel), transform);
  }

  template <class Visit>
  void for_each_tile(const Tile& block, const Visit& visit) const {
    tiling_.for_each_tile(block.row, block.rows, visit);
  }

  void transform_inputs(const Frame& frame, const Tile& block, float* points) const {
    WinogradTile tile = {};
    tile.channels = window_.channels;
    tile.point_stride = input_stride_;
    tile.image = frame.at<float>(x_);
    for_each_tile(block, [&](int64_t index, int64_t image, int64_t row, int64_t column) {
      tile.points = points + index * tile_floats_;
      aim_at_input(tile, window_, image, row, column);
      kernels_.to_winograd[tiling_.side](tile);
    });
  }

  void multiply_points(const Frame& frame, const Tile& panel, const float* inputs,
                       float* outputs) const {
    Product product = {};
    product.rows = panel.rows;
    product.columns = panel.columns;
    product.a_stride = tile_floats_;
    product.depth = window_.channels;
    product.segments = 1;
    product.b_stride = layout_.width(panel.column);
    product.b_type = DType::Float32;
    product.c_stride = kernels_.panel;
    const std::byte* weights = constant_ != nullptr ? constant_ : frame.at(workspace_);
    product.upcoming = weights + layout_.offset(0, panel.column);
    product.upcoming_bytes = 4 * product.depth * product.b_stride;
    for (int64_t point = 0; point < tiling_.points; ++point) {
      product.a = inputs + point * input_stride_;
      product.b = product.upcoming;
      product.c = outputs + point * output_stride_;
      product.upcoming = static_cast<const std::byte*>(product.b) + product.upcoming_bytes;
      kernels_.multiply(product);
    }
  }

  int64_t pixel_at(int64_t image, int64_t row, int64_t column) const {
    return (image * window_.y.output + row) * window_.x.output + column;
  }

  Strides2 extent_at(int64_t row, int64_t column) const {
    return {std::min(tiling_.side, window_.y.output - row),
            std::min(tiling_.side, window_.x.output - column)};
  }

  void transform_outputs(const Frame& frame, const Tile& panel, float* points) const {
    WinogradTile tile = {};
    tile.channels = panel.columns;
    tile.point_stride = output_stride_;
    tile.image = epilogue_.results(frame) + panel.column;
    tile.width = window_.x.output;
    tile.strides = {tile.width * window_.output_pitch, window_.output_pitch};
    for_each_tile(panel, [&](int64_t index, int64_t image, int64_t row, int64_t column) {
      const int64_t pixel = pixel_at(image, row, column);
      tile.points = points + index * kernels_.panel;
      tile.offset = pixel * window_.output_pitch;
      tile.end = extent_at(row, column);
      tile.finish = epilogue_.finish(frame, pixel, panel.column);
      kernels_.from_winograd[tiling_.side](tile);
    });
  }

  // A block's rows are tiles, and its columns filters.
  void run_block(const Frame& frame, const Tile& block, std::byte* scratch) const {
    auto* inputs = reinterpret_cast<float*>(scratch + input_scratch_);
    auto* outputs = reinterpret_cast<float*>(scratch + output_scratch_);
    auto& held = *reinterpret_cast<int64_t*>(scratch + note_scratch_);
    if (std::exchange(held, block.row) != block.row) transform_inputs(frame, block, inputs);
    for (int64_t done = 0; done < block.columns; done += kernels_.panel) {
      const Tile panel = {block.row, block.rows, block.column + done,
                          std::min(kernels_.panel, block.columns - done)};
      multiply_points(frame, panel, inputs, outputs);
      transform_outputs(frame, panel, outputs);
    }
    if (epilogue_.cost() > 0) complete(frame, block, scratch);
  }

  // Tiles that lie side by side share a run of the epilogue for each of their lines.
  void complete(const Frame& frame, const Tile& block, std::byte* scratch) const {
    int64_t pixels = 0;
    int64_t left = block.rows;
    for_each_tile(block, [&](int64_t /*index*/, int64_t image, int64_t row, int64_t column) {
      const Strides2 extent = extent_at(row, column);
      const int64_t end = column + extent.column;
      pixels += extent.column;
      if (--left > 0 && end < window_.x.output) return;
      for (int64_t i = 0; i < extent.row; ++i) {
        const int64_t first = pixel_at(image, row + i, end - pixels);
        epilogue_.complete(frame, {first, pixels, block.column, block.columns}, scratch);
      }
      pixels = 0;
    });
  }

  const Kernels& kernels_;
  Window window_;
  Tiling tiling_;
  std::string name_;
  Place x_;
  Epilogue epilogue_;
  PanelLayout layout_;
  Matrices filters_;
  std::vector<float> factors_;
  const std::byte* constant_ = nullptr;  // the transformed weights, unless they change
  Place source_;
  Place workspace_;
  int64_t taps_scratch_ = 0;
  int64_t block_tiles_ = 0;
  int64_t block_filters_ = 0;
  int64_t tile_floats_ = 0;
  int64_t input_stride_ = 0;
  int64_t output_stride_ = 0;
  int64_t input_scratch_ = 0;
  int64_t output_scratch_ = 0;
  int64_t note_scratch_ = 0;  // the first tile of the block whose points a thread holds
};

}  // namespace

std::vector<float> tap_weights(int64_t side) {
  std::vector<float> weights;
  for (int64_t index = 0; index < (side + 2) * (side + 2) * 9; ++index) {
    const int64_t point = index / 9;
    weights.push_back(static_cast<float>(tap_weight(side, point / (side + 2), index % 9 / 3) *
                                         tap_weight(side, point % (side + 2), index % 3)));
  }
  return weights;
}

int winograd_side(const Engine& engine, const Window& window,
                  std::optional<uint32_t> packed_sides) {
  const auto fits = [](const WindowAxis& a) {
    return a.taps == 3 && a.step == 1 && a.dilation == 1;
  };
  const bool applies = fits(window.y) && fits(window.x) && window.groups == 1 &&
                       std::min(window.channels, window.filters) >= kFewestWinogradChannels;
  return applies ? choose_side(engine, window, packed_sides) : 0;
}

TaskPtr make_winograd(Builder& builder, const Step& step) {
  return std::make_unique<Winograd>(builder, step,
                                    Tiling(builder.engine(), Window(step), step.tag));
}

}  // namespace dmlx::cpu
