// Attention for a few queries over a long cache. The heads that share keys are scored together, and
// the visible keys are cut into pieces for the threads, whose softmaxes are merged afterwards.
#include <cstring>

#include "backends/cpu/attention.h"

namespace dmlx::cpu {
namespace {

// Fixed, so that the result does not depend on the number of threads.
constexpr int64_t kPieceKeys = 256;
constexpr int64_t kScoreStride = kPieceKeys + 16;

class DecodingAttention final : public AttentionTask {
 public:
  DecodingAttention(Builder& builder, const Step& step)
      : AttentionTask(builder, step),
        groups_(heads_ / heads_per_group_),
        rows_(heads_per_group_ * queries_),
        most_pieces_(ceil_div(keys_, kPieceKeys)),
        ranges_(builder.workspace(batches_ * int64_t{sizeof(Range)})),
        queries_scratch_(builder.scratch(4 * rows_ * depth_)),
        scores_scratch_(builder.scratch(4 * rows_ * kScoreStride)),
        mask_scratch_(builder.scratch(4 * kPieceKeys)) {
    const int64_t parts = batches_ * groups_ * most_pieces_ * rows_;
    states_ = builder.workspace(parts * int64_t{sizeof(RunningSoftmax)});
    sums_ = builder.workspace(4 * parts * values_);
  }

  std::string_view method() const override { return "decoding"; }

  void run(const Frame& frame) const override {
    int64_t longest = 1;
    for (int64_t batch = 0; batch < batches_; ++batch) {
      const Range scored =
          scored_keys(frame.at<Range>(ranges_)[batch] = visible_keys(frame, batch));
      longest = std::max(longest, scored.end - scored.begin);
    }
    const int64_t pieces = ceil_div(longest, kPieceKeys);
    const int64_t cost = std::min(longest, kPieceKeys) * (depth_ + values_) * (rows_ + 4) / 4;
    frame.parallel_ranges(batches_ * groups_ * pieces, cost,
                          [&](int64_t begin, int64_t end, std::byte* scratch) {
                            for (int64_t item = begin; item < end; ++item) {
                              attend(frame, item / pieces, item % pieces, pieces, scratch);
                            }
                          });
    frame.parallel_ranges(batches_ * groups_ * rows_, pieces * (values_ + 32),
                          [&](int64_t begin, int64_t end, std::byte* /*scratch*/) {
                            for (int64_t row = begin; row < end; ++row) merge(frame, row, pieces);
                          });
  }

 private:
  struct Range {
    int64_t begin;
    int64_t end;
  };

  // Spans the keys that any query of this batch sees.
  Range visible_keys(const Frame& frame, int64_t batch) const {
    const int64_t limit = causal_ ? std::min(keys_, queries_) : keys_;
    if (!mask_) return {0, limit};
    Range range = {limit, 0};
    for (int64_t head = 0; head < (mask_->strides[1] == 0 ? 1 : heads_); ++head) {
      for (int64_t query = 0; query < queries_; ++query) {
        const float* mask = mask_->at(frame, batch, head, query);
        range = {first_visible(mask, 0, range.begin), end_of_visible(mask, range.end, limit)};
      }
    }
    return range;
  }

  // Adding -infinity does not hide a score that is NaN or infinite.
  Range scored_keys(Range visible) const {
    return selects_ ? visible : Range{0, causal_ ? std::min(keys_, queries_) : keys_};
  }

  // `pair` counts the batches' groups, and a group's rows count its heads' queries.
  void attend(const Frame& frame, int64_t pair, int64_t piece, int64_t pieces,
              std::byte* scratch) const {
    const int64_t batch = pair / groups_;
    const int64_t group = pair % groups_;
    const int64_t part = (pair * pieces + piece) * rows_;
    auto* states = frame.at<RunningSoftmax>(states_) + part;
    std::fill_n(states, rows_, RunningSoftmax{-kInfinity, 0});
    const Range visible = frame.at<Range>(ranges_)[batch];
    const Range scored = scored_keys(visible);
    const int64_t key = scored.begin + piece * kPieceKeys;
    const int64_t count = std::min(kPieceKeys, scored.end - key);
    float* sums = frame.at<float>(sums_) + part * values_;
    auto* queries = reinterpret_cast<float*>(scratch + queries_scratch_);
    auto* scores = reinterpret_cast<float*>(scratch + scores_scratch_);

    if (count > 0) {
      for (int64_t row = 0; row < rows_; ++row) {
        std::memcpy(queries + row * depth_,
                    q_.at(frame, batch, head_of(group, row), row % queries_), 4 * depth_);
      }
      kernels_.score_keys({queries, depth_, rows_, k_.at<void>(frame, batch, group, key), k_.dtype,
                           k_.strides[2], count, depth_, scores, kScoreStride});
      for (int64_t row = 0; row < rows_; ++row) {
        const int64_t query = row % queries_;
        const float* mask = mask_ ? mask_->at(frame, batch, head_of(group, row), query) : nullptr;
        weigh(scores + row * kScoreStride, query, key, count, mask,
              reinterpret_cast<float*>(scratch + mask_scratch_), states[row]);
      }
    }
    const int64_t first = std::max(key, visible.begin);
    const int64_t mixed = std::min(key + count, visible.end) - first;
    if (mixed <= 0) {
      std::fill_n(sums, rows_ * values_, 0.F);
      return;
    }
    kernels_.mix_values({scores + (first - key), kScoreStride, rows_,
                         v_.at<void>(frame, batch, group, first), v_.dtype, v_.strides[2], mixed,
                         values_, sums, values_});
  }

  int64_t head_of(int64_t group, int64_t row) const {
    return group * heads_per_group_ + row / queries_;
  }

  void merge(const Frame& frame, int64_t index, int64_t pieces) const {
    const int64_t pair = index / rows_;
    const int64_t row = index % rows_;
    const int64_t part = pair * pieces * rows_ + row;
    const auto* states = frame.at<RunningSoftmax>(states_) + part;
    float peak = -kInfinity;
    for (int64_t piece = 0; piece < pieces; ++piece) {
      peak = std::max(peak, states[piece * rows_].peak);
    }
    float* out = out_.at(frame, pair / groups_, head_of(pair % groups_, row), row % queries_);
    std::fill_n(out, values_, 0.F);
    float total = 0;
    for (int64_t piece = 0; piece < pieces; ++piece) {
      const RunningSoftmax& state = states[piece * rows_];
      const float share = state.peak == peak ? 1 : std::exp(state.peak - peak);
      float* sums = frame.at<float>(sums_) + (part + piece * rows_) * values_;
      if (share != 1) scale_row(sums, share);
      plus_(out, out, sums, nullptr, values_);
      total += share * state.total;
    }
    divide_by_total(out, total);
  }

  Loop plus_ = kernels_.float_loop(Op::Add, Uniform::Neither);
  int64_t groups_;
  int64_t rows_;
  int64_t most_pieces_;
  Place ranges_;
  Place states_;
  Place sums_;
  int64_t queries_scratch_;
  int64_t scores_scratch_;
  int64_t mask_scratch_;
};

}  // namespace

TaskPtr make_decoding_attention(Builder& builder, const Step& step) {
  return std::make_unique<DecodingAttention>(builder, step);
}

}  // namespace dmlx::cpu
