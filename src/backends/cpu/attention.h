// What the two kinds of attention share: that for many queries, and that for few.
#pragma once

#include <cmath>
#include <limits>

#include "backends/cpu/task.h"
#include "graph/attention.h"

namespace dmlx::cpu {

// A tensor [B, H, rows, columns].
struct Heads {
  Heads(Builder& builder, const View& view)
      : place(builder.place(view)), dtype(view.dtype), strides(view.strides) {}

  template <class T = float>
  T* at(const Frame& frame, int64_t batch, int64_t head, int64_t row) const {
    const int64_t index = batch * strides[0] + head * strides[1] + row * strides[2];
    return reinterpret_cast<T*>(frame.at(place) + index * item_bytes);
  }

  Place place;
  DType dtype;
  Strides strides;
  int64_t item_bytes = item_size(dtype);
};

// Keys and values may have 16 bits. Everything else is float32.
class AttentionTask : public Task {
 protected:
  static constexpr float kInfinity = std::numeric_limits<float>::infinity();

  AttentionTask(Builder& builder, const Step& step);

  // Each looks at a row of the mask from `begin` to `end`. The first gives the first key that it
  // does not hide with -infinity, or `end`; the second the place after the last one, or `begin`.
  int64_t first_visible(const float* mask, int64_t begin, int64_t end) const;
  int64_t end_of_visible(const float* mask, int64_t begin, int64_t end) const;

  // Turns a query's scores for `count` keys from `key` on into weights, as `weigh_scores` does.
  // `mask` is the query's row or null, and `spare` has room for `count` floats.
  float weigh(float* scores, int64_t query, int64_t key, int64_t count, const float* mask,
              float* spare, RunningSoftmax& state) const;
  void divide_by_total(float* out, float total) const;
  void scale_row(float* out, float factor) const { times_(out, out, &factor, nullptr, values_); }

  const Kernels& kernels_;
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
  bool causal_;
  bool selects_;

 private:
  Loop times_ = kernels_.float_loop(Op::Multiply, Uniform::Second);
  float scale_;
  Zeroed zeroed_;
};

TaskPtr make_decoding_attention(Builder& builder, const Step& step);

}  // namespace dmlx::cpu
