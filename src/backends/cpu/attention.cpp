// Attention for many queries. The scores exist only for a few queries and one block of keys at a
// time; a running softmax rescales what earlier blocks contributed.
#include "backends/cpu/attention.h"

#include <cstring>

#include "backends/cpu/panels.h"

namespace dmlx::cpu {
namespace {

constexpr int64_t kMostKeys = 512;     // in one block
constexpr int64_t kMostQueries = 288;  // that share one packing of the keys and values
constexpr int64_t kScoreRows = 4 * kTileRows;
constexpr int64_t kFewQueries = 4;  // too few to repay any packing

// A mask is searched this many elements at a time.
constexpr int64_t kRun = 64;

bool hides_run(const float* mask) {
  static constexpr auto kAllHidden = [] {
    std::array<float, kRun> run = {};
    run.fill(-std::numeric_limits<float>::infinity());
    return run;
  }();
  // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): -infinity has one representation
  return std::memcmp(mask, kAllHidden.data(), sizeof kAllHidden) == 0;
}

class BlockAttention final : public AttentionTask {
 public:
  BlockAttention(Builder& builder, const Step& step) : AttentionTask(builder, step) {
    const int64_t parts = std::max(ceil_div(queries_, kMostQueries),
                                   ceil_div(2 * int64_t{builder.threads()}, batches_ * heads_));
    block_queries_ = std::min(queries_, round_up(ceil_div(queries_, parts), kScoreRows));
    block_keys_ = round_up(ceil_div(keys_, ceil_div(keys_, kMostKeys)), kernels_.panel);
    score_stride_ = block_keys_ + 16;
    keys_scratch_ = builder.scratch(4 * depth_ * block_keys_);
    values_scratch_ = builder.scratch(4 * block_keys_ * round_up(values_, kernels_.panel));
    scores_scratch_ = builder.scratch(4 * kScoreRows * score_stride_);
    mask_scratch_ = builder.scratch(4 * block_keys_);
    states_scratch_ = builder.scratch(block_queries_ * int64_t{sizeof(RunningSoftmax)});
    if (k_.dtype != DType::Float32) wide_scratch_ = builder.scratch(4 * kernels_.panel * depth_);
  }

  void run(const Frame& frame) const override {
    const int64_t down = ceil_div(queries_, block_queries_);
    const auto attend_range = [&](int64_t begin, int64_t end, std::byte* scratch) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t query = item % down * block_queries_;
        attend({frame, scratch, item / down / heads_, item / down % heads_, query,
                std::min(block_queries_, queries_ - query)});
      }
    };
    const int64_t cost = keys_ * (depth_ + values_) * (block_queries_ + 8) / 16;
    frame.parallel_ranges(batches_ * heads_ * down, cost, attend_range);
  }

 private:
  // Some queries of one head, and the block of keys that they are at.
  struct Block {
    const Frame& frame;
    std::byte* scratch;
    int64_t batch;
    int64_t head;
    int64_t query;
    int64_t queries;
    int64_t key = 0;
    int64_t keys = 0;

    float* floats(int64_t offset) const { return reinterpret_cast<float*>(scratch + offset); }
    Block rows_from(int64_t row) const {
      Block rows = *this;
      rows.query += row;
      rows.queries = std::min(kScoreRows, queries - row);
      return rows;
    }
  };

  // For each kScoreRows queries of a block, where their keys end.
  using Ends = std::array<int64_t, kMostQueries / kScoreRows>;

  const std::byte* row_of(const Heads& tensor, const Block& block, int64_t key) const {
    return tensor.at<std::byte>(block.frame, block.batch, block.head / heads_per_group_, key);
  }

  // Copies 16-bit rows into floats, `stride` apart.
  void widen(const Heads& tensor, const std::byte* from, int64_t rows, int64_t columns, float* to,
             int64_t stride) const {
    const Loop cast = kernels_.cast_loop(tensor.dtype, DType::Float32);
    if (tensor.strides[2] == columns && stride == columns) {
      return cast(to, from, nullptr, nullptr, rows * columns);
    }
    for (int64_t row = 0; row < rows; ++row) {
      cast(to + row * stride, from + 2 * row * tensor.strides[2], nullptr, nullptr, columns);
    }
  }

  // At most a panel's worth of keys as floats, and their stride.
  std::pair<const float*, int64_t> keys_from(const Block& block, int64_t key, int64_t count) const {
    const std::byte* from = row_of(k_, block, key);
    if (k_.dtype == DType::Float32) return {reinterpret_cast<const float*>(from), k_.strides[2]};
    widen(k_, from, count, depth_, block.floats(wide_scratch_), depth_);
    return {block.floats(wide_scratch_), depth_};
  }

  int64_t causal_end(const Block& block) const {
    return causal_ ? std::min(keys_, block.query + block.queries) : keys_;
  }

  // Keys that none of the queries sees, such as the unused end of a cache, are left out.
  Ends visible_keys(const Block& block) const {
    Ends ends = {};
    Ends limits = {};
    int64_t first_skipped = keys_;
    for (int64_t part = 0; part * kScoreRows < block.queries; ++part) {
      const Block rows = block.rows_from(part * kScoreRows);
      const int64_t limit = limits[part] = causal_end(rows);
      int64_t& end = ends[part] = mask_ ? 1 : limit;
      for (int64_t row = rows.queries - 1; row >= 0 && end < limit; --row) {
        end = end_of_visible(mask_row(rows, row), end, limit);
        if (mask_->strides[2] == 0) break;
      }
      if (end < limit) first_skipped = std::min(first_skipped, end);
    }
    // Adding -infinity does not hide a score that is NaN or infinite.
    if (selects_ || first_skipped == keys_) return ends;
    const float* queries = q_.at(block.frame, block.batch, block.head, block.query);
    bool can_skip = are_finite(queries, q_.strides[2], block.queries);
    for (int64_t key = first_skipped; can_skip && key < causal_end(block); key += kernels_.panel) {
      const int64_t count = std::min(kernels_.panel, causal_end(block) - key);
      const auto [keys, stride] = keys_from(block, key, count);
      can_skip = are_finite(keys, stride, count);
    }
    return can_skip ? ends : limits;
  }

  bool are_finite(const float* rows, int64_t stride, int64_t count) const {
    int others = 0;
    for (int64_t index = 0; index < count; ++index) {
      const float* row = rows + index * stride;
      for (int64_t i = 0; i < depth_; ++i)
        others |= static_cast<int>(!(std::abs(row[i]) < kInfinity));
    }
    return others == 0;
  }

  const float* mask_row(const Block& block, int64_t row) const {
    return mask_ ? mask_->at(block.frame, block.batch, block.head, block.query + row) : nullptr;
  }

  float* output_row(const Block& block, int64_t row) const {
    return out_.at(block.frame, block.batch, block.head, block.query + row);
  }

  void attend(Block block) const {
    auto* states = reinterpret_cast<RunningSoftmax*>(block.scratch + states_scratch_);
    std::fill_n(states, block.queries, RunningSoftmax{-kInfinity, 0});
    const Ends ends = visible_keys(block);
    const int64_t visible = std::ranges::max(ends);
    for (; block.key < visible; block.key += block_keys_) {
      block.keys = std::min(block_keys_, visible - block.key);
      pack(block);
      for (int64_t row = 0; row < block.queries; row += kScoreRows) {
        Block rows = block.rows_from(row);
        rows.keys = std::min(rows.keys, ends[row / kScoreRows] - rows.key);
        if (rows.keys <= 0) continue;
        score(rows);
        weigh_rows(rows, states + row);
        mix_values(rows);
      }
    }
    for (int64_t row = 0; row < block.queries; ++row) {
      divide_by_total(output_row(block, row), states[row].total);
    }
  }

  void pack(const Block& block) const {
    const int64_t panel = kernels_.panel;
    for (int64_t key = 0; key < block.keys; key += panel) {
      const int64_t count = std::min(panel, block.keys - key);
      const auto [keys, stride] = keys_from(block, block.key + key, count);
      pack_rows(kernels_, block.floats(keys_scratch_) + key * depth_, panel, keys, {1, stride},
                depth_, count);
    }
    for (int64_t value = 0; value < values_; value += panel) {
      const int64_t columns = std::min(panel, values_ - value);
      const int64_t width = round_up(columns, kernels_.lanes);
      const std::byte* from = row_of(v_, block, block.key) + value * v_.item_bytes;
      float* to = block.floats(values_scratch_) + value * block_keys_;
      if (v_.dtype == DType::Float32) {
        pack_rows(kernels_, to, width, reinterpret_cast<const float*>(from), {v_.strides[2], 1},
                  block.keys, columns);
      } else {
        if (width > columns) std::fill_n(to, block.keys * width, 0.F);
        widen(v_, from, block.keys, columns, to, width);
      }
    }
  }

  void score(const Block& block) const {
    const float* q = q_.at(block.frame, block.batch, block.head, block.query);
    Product product = product_of(q, q_.strides[2], block.queries, depth_);
    product.b_stride = kernels_.panel;
    product.c_stride = score_stride_;
    for (int64_t key = 0; key < block.keys; key += kernels_.panel) {
      product.columns = std::min(kernels_.panel, round_up(block.keys - key, kernels_.lanes));
      product.b = block.floats(keys_scratch_) + key * depth_;
      product.c = block.floats(scores_scratch_) + key;
      kernels_.multiply(product);
    }
  }

  void weigh_rows(const Block& block, RunningSoftmax* states) const {
    for (int64_t row = 0; row < block.queries; ++row) {
      const float shrink =
          weigh(block.floats(scores_scratch_) + row * score_stride_, block.query + row, block.key,
                block.keys, mask_row(block, row), block.floats(mask_scratch_), states[row]);
      if (block.key > 0 && shrink != 1) scale_row(output_row(block, row), shrink);
    }
  }

  void mix_values(const Block& block) const {
    Product product =
        product_of(block.floats(scores_scratch_), score_stride_, block.queries, block.keys);
    product.c_stride = out_.strides[2];
    product.accumulates = block.key > 0;
    for (int64_t value = 0; value < values_; value += kernels_.panel) {
      product.columns = std::min(kernels_.panel, values_ - value);
      product.b = block.floats(values_scratch_) + value * block_keys_;
      product.b_stride = round_up(product.columns, kernels_.lanes);
      product.c = output_row(block, 0) + value;
      kernels_.multiply(product);
    }
  }

  static Product product_of(const float* a, int64_t stride, int64_t rows, int64_t depth) {
    Product product = {};
    product.rows = rows;
    product.a = a;
    product.a_stride = stride;
    product.depth = depth;
    product.segments = 1;
    product.b_type = DType::Float32;
    return product;
  }

  int64_t block_queries_;
  int64_t block_keys_;
  int64_t score_stride_;
  int64_t keys_scratch_;
  int64_t values_scratch_;
  int64_t scores_scratch_;
  int64_t mask_scratch_;
  int64_t states_scratch_;
  int64_t wide_scratch_ = 0;
};

}  // namespace

AttentionTask::AttentionTask(Builder& builder, const Step& step)
    : kernels_(builder.kernels()),
      q_(builder, step.operands[0]),
      k_(builder, step.operands[1]),
      v_(builder, step.operands[2]),
      out_(builder, step.output),
      batches_(step.output.shape[0]),
      heads_(step.output.shape[1]),
      heads_per_group_(heads_ / step.operands[1].shape[1]),
      queries_(step.output.shape[2]),
      keys_(step.operands[1].shape[2]),
      depth_(step.operands[1].shape[3]),
      values_(step.output.shape[3]),
      causal_(step.attributes.causal),
      selects_(step.attributes.mask_selects),
      scale_(static_cast<float>(step.attributes.scale)),
      zeroed_(zeroed_queries(step.attributes)) {
  if (step.operands.size() > 3) mask_.emplace(builder, step.operands[3]);
}

int64_t AttentionTask::first_visible(const float* mask, int64_t begin, int64_t end) const {
  const int64_t stride = mask_->strides[3];
  while (stride == 1 && begin + kRun <= end && hides_run(mask + begin)) begin += kRun;
  while (begin < end && mask[begin * stride] == -kInfinity) ++begin;
  return begin;
}

int64_t AttentionTask::end_of_visible(const float* mask, int64_t begin, int64_t end) const {
  const int64_t stride = mask_->strides[3];
  while (stride == 1 && end - kRun >= begin && hides_run(mask + end - kRun)) end -= kRun;
  while (end > begin && mask[(end - 1) * stride] == -kInfinity) --end;
  return end;
}

float AttentionTask::weigh(float* scores, int64_t query, int64_t key, int64_t count,
                           const float* mask, float* spare, RunningSoftmax& state) const {
  const int64_t seen = causal_ ? std::clamp<int64_t>(query + 1 - key, 0, count) : count;
  std::fill(scores + seen, scores + count, 0.F);
  if (mask != nullptr) {
    const int64_t stride = mask_->strides[3];
    mask += key * stride;
    if (stride != 1) {
      kernels_.copy(spare, {0, 1}, mask, {0, stride}, 1, seen, 4);
      mask = spare;
    }
    if (selects_) kernels_.clear_hidden(scores, mask, seen);
  }
  return kernels_.weigh_scores(scores, seen, scale_, mask, state);
}

void AttentionTask::divide_by_total(float* out, float total) const {
  if ((total == 0 && zeroed_ != Zeroed::None) || (std::isnan(total) && zeroed_ == Zeroed::All)) {
    std::fill_n(out, values_, 0.F);
  } else {
    scale_row(out, 1 / total);
  }
}

TaskPtr make_attention(Builder& builder, const Step& step) {
  if (step.output.shape[2] <= kFewQueries) return make_decoding_attention(builder, step);
  return std::make_unique<BlockAttention>(builder, step);
}

}  // namespace dmlx::cpu
