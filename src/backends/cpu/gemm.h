// Cuts a float32 matrix product into blocks for the threads, and each block into passes over its
// depth and panels, so that the kernel finds its operands in cache.
#pragma once

#include "backends/cpu/formula.h"
#include "backends/cpu/panels.h"

namespace dmlx::cpu {

GemmShape shape_of_product(const Step& step);

// One operand's stack of matrices.
struct Stack {
  explicit Stack(const View& view);

  Indexer batches;
  Strides2 strides;
};

// The cycles to bring one element of each operand to a block.
struct FetchCosts {
  double left;
  double right;
  bool left_stays;               // a thread's next block finds it in cache, ready for use
  bool right_is_packed = false;  // as constant panels, in one run of memory
};

class Blocks {
 public:
  Blocks(Builder& builder, const GemmShape& shape, FetchCosts costs);

  int64_t count() const { return shape_.batches * down_ * across_; }
  int64_t down() const { return down_; }
  int64_t most_rows() const { return rows_; }
  int64_t most_columns() const { return columns_; }
  int64_t batch(int64_t index) const { return index / (down_ * across_); }
  Tile tile(int64_t index) const;
  // For `Task::streamed`, given the packed right operand and the bytes of a block's columns in it.
  Upcoming streamed(const void* right, int64_t block_bytes) const {
    return {static_cast<const std::byte*>(right), streams_ ? count() : 0, block_bytes};
  }

  // Calls `body(batch, tile, scratch)` for each block.
  template <class Body>
  void run(const Frame& frame, const Body& body) const {
    const int64_t cost = rows_ * columns_ * (shape_.depth + 16) / 16 + shape_.depth * columns_ / 2;
    frame.parallel_ranges(count(), cost, [&](int64_t begin, int64_t end, std::byte* scratch) {
      for (int64_t index = begin; index < end; ++index) body(batch(index), tile(index), scratch);
    });
  }

 private:
  std::pair<int64_t, int64_t> choose(const Builder& builder, FetchCosts costs) const;
  double estimate(const Builder& builder, FetchCosts costs, int64_t rows, int64_t columns) const;

  GemmShape shape_;
  bool streams_;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  int64_t down_ = 0;
  int64_t across_ = 0;
};

// Multiplies one block. In the Product that it takes, `columns` may span many panels and the
// fields about b are left out.
class Gemm {
 public:
  // `layout` is null for a right operand that is read where it lies.
  Gemm(Builder& builder, const Blocks& blocks, int64_t depth, const PanelLayout* layout);

  // `first` is the block's first column, and `skipped` the rows of b before the block's depth.
  void run(const Product& block, const PanelLayout& layout, const std::byte* panels, int64_t matrix,
           int64_t first, std::byte* scratch, int64_t skipped = 0) const;
  // `b` points at the block's first column.
  void run(const Product& block, const float* b, Strides2 strides, std::byte* scratch) const;

  // Makes each pass copy its part of `a`, whose columns are `column_stride` apart, before use.
  void copy_left(Builder& builder, const Blocks& blocks, int64_t column_stride);

 private:
  template <class Supply>
  void run_passes(const Product& block, int64_t pass_depth, std::byte* scratch,
                  const Supply& supply) const;
  Product pass_of(const Product& block, int64_t start, int64_t pass_depth,
                  std::byte* scratch) const;

  const Kernels& kernels_;
  bool prefetches_;
  int64_t pass_depth_;
  int64_t panel_scratch_ = 0;
  std::optional<int64_t> left_scratch_;
  int64_t left_column_stride_ = 1;
};

}  // namespace dmlx::cpu
