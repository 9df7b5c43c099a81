// Evaluates a fused element-wise expression a tile at a time, so that its values stay in cache.
#pragma once

#include <array>

#include "backends/cpu/indexer.h"
#include "backends/cpu/task.h"

namespace dmlx::cpu {

struct Tile {
  int64_t row;
  int64_t rows;
  int64_t column;
  int64_t columns;
};

// A view whose last axis is the columns, and whose other axes together are the rows.
struct Matrix {
  Matrix(Place place, const View& view);

  bool is_uniform() const { return column_stride == 0 && rows.is_even() && rows.stride() == 0; }
  // The tile's elements if they lie packed, else null.
  std::byte* packed(const Frame& frame, const Tile& tile) const;
  void read(const Frame& frame, const Tile& tile, Copy copy, std::byte* to) const;
  void write(const Frame& frame, const Tile& tile, Copy copy, const std::byte* from) const;

  Place place;
  int64_t item_bytes;
  Indexer rows;
  int64_t column_stride;

 private:
  template <class Visit>
  void for_each_run(const Frame& frame, const Tile& tile, const Visit& visit) const;
};

class Formula {
 public:
  static constexpr int64_t kTileElements = 1024;
  // From this width on, a tile of one row saves more in copying than it costs in calls.
  static constexpr int64_t kWideRow = 192;

  // Term::Kind::Result reads the values at `result`, which lie like the output's.
  Formula(Builder& builder, const std::vector<Term>& terms, const std::vector<View>& loads,
          const View& output, Place result = {});

  // Computes and stores any block of the output.
  void run(const Frame& frame, const Tile& block, std::byte* scratch) const;
  // For a block of at most kTileElements.
  void run_tile(const Frame& frame, const Tile& tile, std::byte* scratch) const;
  // The work for one element, counted in floats moved.
  int64_t cost() const { return cost_; }

 private:
  class Compiler;

  // Instruction i yields value i.
  struct Instruction {
    enum class Kind : uint8_t {
      Read,     // the tile of `matrices_[matrix]`
      Element,  // the one element that a uniform matrix repeats
      Literal,  // the one element in `bits`
      Repeat,   // a tile of one element
      Apply,
      LookUp,  // its argument in `tables_[matrix]`
    };
    Kind kind;
    DType dtype;
    int32_t matrix = 0;
    std::array<int32_t, 3> arguments = {};
    Loop loop = nullptr;
    int32_t cost = 0;
    uint64_t bits = 0;
    int64_t buffer = 0;  // an offset in scratch
  };

  Copy copy_;
  Matrix output_;
  std::vector<Matrix> matrices_;
  std::vector<std::array<std::byte, kByteValues>> tables_;
  std::vector<Instruction> program_;
  int64_t values_offset_ = 0;
  int64_t cost_ = 0;
};

}  // namespace dmlx::cpu
