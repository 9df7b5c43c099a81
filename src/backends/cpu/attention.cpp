// Float32 attention. The scores exist only for a few queries and one block of keys at a time; a
// running softmax rescales what earlier blocks contributed.
#include <cmath>
#include <limits>

#include "backends/cpu/panels.h"
#include "graph/attention.h"

namespace dmlx::cpu {
namespace {

constexpr int64_t kMostKeys = 512;     // in one block
constexpr int64_t kMostQueries = 288;  // that share one packing of the keys and values
constexpr int64_t kScoreRows = 4 * kTileRows;
constexpr int64_t kFewQueries = 4;  // too few to repay any packing
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// A tensor [B, H, rows, columns].
struct Heads {
  Heads(Builder& builder, const View& view) : place(builder.place(view)), strides(view.strides) {}

  float* at(const Frame& frame, int64_t batch, int64_t head, int64_t row) const {
    return frame.at<float>(place) + batch * strides[0] + head * strides[1] + row * strides[2];
  }

  Place place;
  Strides strides;
};

class Attention final : public Task {
 public:
  Attention(Builder& builder, const Step& step)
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
        scale_(static_cast<float>(step.attributes.scale)),
        causal_(step.attributes.causal),
        selects_(step.attributes.mask_selects),
        zeroed_(zeroed_queries(step.attributes)) {
    if (step.operands.size() > 3) mask_.emplace(builder, step.operands[3]);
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
  };

  bool packs() const { return queries_ > kFewQueries; }

  const float* first_of(const Heads& tensor, const Block& block) const {
    return tensor.at(block.frame, block.batch, block.head / heads_per_group_, block.key);
  }

  // Keys that no query of the block sees, such as the unused end of a cache, are left out.
  int64_t visible_keys(const Block& block) const {
    const int64_t limit = causal_ ? std::min(keys_, block.query + block.queries) : keys_;
    if (!mask_) return limit;
    int64_t visible = 1;
    for (int64_t row = block.queries - 1; row >= 0 && visible < limit; --row) {
      const float* mask = mask_->at(block.frame, block.batch, block.head, block.query + row);
      int64_t end = limit;
      while (end > visible && mask[(end - 1) * mask_->strides[3]] == -kInfinity) --end;
      visible = end;
    }
    // Adding -infinity does not hide a score that is NaN or infinite.
    if (selects_ || visible == limit) return visible;
    const float* queries = q_.at(block.frame, block.batch, block.head, block.query);
    const bool can_skip = are_finite(first_of(k_, block), k_.strides[2], visible, limit) &&
                          are_finite(queries, q_.strides[2], 0, block.queries);
    return can_skip ? visible : limit;
  }

  bool are_finite(const float* rows, int64_t stride, int64_t begin, int64_t end) const {
    int others = 0;
    for (int64_t index = begin; index < end; ++index) {
      const float* row = rows + index * stride;
      for (int64_t i = 0; i < depth_; ++i)
        others |= static_cast<int>(!(std::abs(row[i]) < kInfinity));
    }
    return others == 0;
  }

  void attend(Block block) const {
    auto* states = reinterpret_cast<RunningSoftmax*>(block.scratch + states_scratch_);
    std::fill_n(states, block.queries, RunningSoftmax{-kInfinity, 0});
    const int64_t visible = visible_keys(block);
    for (; block.key < visible; block.key += block_keys_) {
      block.keys = std::min(block_keys_, visible - block.key);
      pack(block);
      for (int64_t row = 0; row < block.queries; row += kScoreRows) {
        Block rows = block;
        rows.query += row;
        rows.queries = std::min(kScoreRows, block.queries - row);
        if (causal_) rows.keys = std::min(rows.keys, rows.query + rows.queries - rows.key);
        if (rows.keys <= 0) continue;
        score(rows);
        weigh(rows, states + row);
        mix_values(rows);
      }
    }
    for (int64_t row = 0; row < block.queries; ++row) {
      const float total = states[row].total;
      if ((total == 0 && zeroed_ != Zeroed::None) ||
          (std::isnan(total) && zeroed_ == Zeroed::All)) {
        std::fill_n(out_.at(block.frame, block.batch, block.head, block.query + row), values_, 0.F);
      } else {
        scale_output(block, row, 1 / total);
      }
    }
  }

  bool reads_values_in_place() const { return !packs() && values_ % kernels_.lanes == 0; }

  void pack(const Block& block) const {
    const int64_t panel = kernels_.panel;
    for (int64_t key = 0; packs() && key < block.keys; key += panel) {
      pack_rows(kernels_, block.floats(keys_scratch_) + key * depth_, panel,
                first_of(k_, block) + key * k_.strides[2], {1, k_.strides[2]}, depth_,
                std::min(panel, block.keys - key));
    }
    for (int64_t value = 0; !reads_values_in_place() && value < values_; value += panel) {
      const int64_t columns = std::min(panel, values_ - value);
      pack_rows(kernels_, block.floats(values_scratch_) + value * block_keys_,
                round_up(columns, kernels_.lanes), first_of(v_, block) + value, {v_.strides[2], 1},
                block.keys, columns);
    }
  }

  void score(const Block& block) const {
    const float* q = q_.at(block.frame, block.batch, block.head, block.query);
    float* scores = block.floats(scores_scratch_);
    if (!packs()) {
      return kernels_.dot_columns({q, q_.strides[2], block.queries, first_of(k_, block),
                                   k_.strides[2], block.keys, depth_, scores, score_stride_});
    }
    Product product = product_of(q, q_.strides[2], block.queries, depth_);
    product.b_stride = kernels_.panel;
    product.c_stride = score_stride_;
    for (int64_t key = 0; key < block.keys; key += kernels_.panel) {
      product.columns = std::min(kernels_.panel, round_up(block.keys - key, kernels_.lanes));
      product.b = block.floats(keys_scratch_) + key * depth_;
      product.c = scores + key;
      kernels_.multiply(product);
    }
  }

  const float* mask_row(const Block& block, int64_t row, int64_t count) const {
    if (!mask_) return nullptr;
    const int64_t stride = mask_->strides[3];
    const float* mask =
        mask_->at(block.frame, block.batch, block.head, block.query + row) + block.key * stride;
    if (stride == 1) return mask;
    kernels_.copy(block.floats(mask_scratch_), {0, 1}, mask, {0, stride}, 1, count, 4);
    return block.floats(mask_scratch_);
  }

  void weigh(const Block& block, RunningSoftmax* states) const {
    for (int64_t row = 0; row < block.queries; ++row) {
      float* scores = block.floats(scores_scratch_) + row * score_stride_;
      const int64_t seen =
          causal_ ? std::clamp<int64_t>(block.query + row + 1 - block.key, 0, block.keys)
                  : block.keys;
      std::fill(scores + seen, scores + block.keys, 0.F);
      const float* mask = mask_row(block, row, seen);
      if (selects_ && mask != nullptr) {
        for (int64_t i = 0; i < seen; ++i) scores[i] = mask[i] <= kHidden ? 0 : scores[i];
      }
      const float shrink = kernels_.weigh_scores(scores, seen, scale_, mask, states[row]);
      if (block.key > 0 && shrink != 1) scale_output(block, row, shrink);
    }
  }

  void mix_values(const Block& block) const {
    Product product =
        product_of(block.floats(scores_scratch_), score_stride_, block.queries, block.keys);
    product.c_stride = out_.strides[2];
    product.accumulates = block.key > 0;
    const bool in_place = reads_values_in_place();
    for (int64_t value = 0; value < values_; value += kernels_.panel) {
      product.columns = std::min(kernels_.panel, values_ - value);
      product.b = in_place ? first_of(v_, block) + value
                           : block.floats(values_scratch_) + value * block_keys_;
      product.b_stride = in_place ? v_.strides[2] : round_up(product.columns, kernels_.lanes);
      product.c = out_.at(block.frame, block.batch, block.head, block.query) + value;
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

  void scale_output(const Block& block, int64_t row, float factor) const {
    float* out = out_.at(block.frame, block.batch, block.head, block.query + row);
    times_(out, out, &factor, nullptr, values_);
  }

  const Kernels& kernels_;
  Loop times_ = kernels_.float_loop(Op::Multiply, Uniform::Second);
  Heads q_;
  Heads k_;
  Heads v_;
  Heads out_;
  std::optional<Heads> mask_;
  int64_t batches_;
  int64_t heads_;
  int64_t heads_per_group_;
  int64_t queries_;
  int64_t keys_;
  int64_t depth_;
  int64_t values_;
  float scale_;
  bool causal_;
  bool selects_;
  Zeroed zeroed_;
  int64_t block_queries_;
  int64_t block_keys_;
  int64_t score_stride_;
  int64_t keys_scratch_;
  int64_t values_scratch_;
  int64_t scores_scratch_;
  int64_t mask_scratch_;
  int64_t states_scratch_;
};

}  // namespace

TaskPtr make_attention(Builder& builder, const Step& step) {
  return std::make_unique<Attention>(builder, step);
}

}  // namespace dmlx::cpu
