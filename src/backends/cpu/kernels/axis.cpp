// Float32 reductions, softmax and norms.
#include "backends/cpu/kernels/maths.h"
#include "backends/cpu/kernels/table.h"

namespace dmlx::cpu::DMLX_ISA {
namespace {

using Combine = Vec (*)(Vec, Vec);

// Combines `term(index, lanes)` over a row, and gives the outcome in every lane. Blocks are
// combined apart, so that a long sum adds few terms to any one accumulator.
template <Combine kCombine, class Term>
DMLX_INLINE Vec fold_row(int64_t count, float neutral, const Term& term) {
  constexpr int64_t kBlock = 64 * kLanes;
  Vec total = splat(neutral);
  int64_t i = 0;
  while (i + 4 * kLanes <= count) {
    Vec parts[4] = {splat(neutral), splat(neutral), splat(neutral), splat(neutral)};
    for (const int64_t end = least(count, i + kBlock); i + 4 * kLanes <= end; i += 4 * kLanes) {
      DMLX_UNROLL
      for (int k = 0; k < 4; ++k) parts[k] = kCombine(parts[k], term(i + k * kLanes, kLanes));
    }
    total = kCombine(total, kCombine(kCombine(parts[0], parts[1]), kCombine(parts[2], parts[3])));
  }
  for (; i + kLanes <= count; i += kLanes) total = kCombine(total, term(i, kLanes));
  if (i < count) {
    total = kCombine(total, first_lanes(count - i) ? term(i, count - i) : splat(neutral));
  }
  return across_lanes<kCombine>(total);
}

// The same down the columns of a matrix, with `term(row, column, lanes)`.
template <Combine kCombine, class Term>
DMLX_INLINE void fold_columns(float* totals, int64_t length, int64_t columns, float neutral,
                              const Term& term) {
  constexpr int64_t kBlock = 8;
  for_each_vector(columns, [&](int64_t j, int64_t lanes)
                               DMLX_LAMBDA { store_first(totals + j, splat(neutral), lanes); });
  for (int64_t first = 0; first < length; first += kBlock) {
    const int64_t end = least(length, first + kBlock);
    for_each_vector(columns, [&](int64_t j, int64_t lanes) DMLX_LAMBDA {
      Vec part = term(first, j, lanes);
      for (int64_t i = first + 1; i < end; ++i) part = kCombine(part, term(i, j, lanes));
      store_first(totals + j, kCombine(load_first(totals + j, lanes), part), lanes);
    });
  }
}

DMLX_INLINE auto elements_of(const float* x) {
  return [x](int64_t i, int64_t lanes) DMLX_LAMBDA { return load_first(x + i, lanes); };
}

DMLX_INLINE auto elements_of(const float* x, int64_t stride) {
  return [=](int64_t i, int64_t j, int64_t lanes)
             DMLX_LAMBDA { return load_first(x + i * stride + j, lanes); };
}

template <Combine kCombine, int kNeutralSign>
void reduce(void* out, const void* x, int64_t length, int64_t columns, int64_t stride) {
  constexpr float kNeutral = kNeutralSign == 0 ? 0 : kNeutralSign * kInfinity;
  const auto* from = static_cast<const float*>(x);
  auto* to = static_cast<float*>(out);
  if (stride == 1) {
    *to = fold_row<kCombine>(length, kNeutral, elements_of(from))[0];
  } else {
    fold_columns<kCombine>(to, length, columns, kNeutral, elements_of(from, stride));
  }
}

// In both softmaxes the peak may skip a NaN, which then spreads through the total.
DMLX_INLINE Vec exponentiate(float* out, const float* x, int64_t count, Vec peak) {
  return fold_row<add>(count, 0, [=](int64_t i, int64_t lanes) DMLX_LAMBDA {
    const Vec weight = decay(load_first(x + i, lanes) - peak);
    store_first(out + i, weight, lanes);
    return weight;
  });
}

void softmax_row(float* out, const float* x, int64_t count) {
  const Vec peak = fold_row<at_least>(count, -kInfinity, elements_of(x));
  const Vec scale = 1 / exponentiate(out, x, count, peak);
  for_each_vector(count, [=](int64_t i, int64_t lanes) DMLX_LAMBDA {
    store_first(out + i, load_first(out + i, lanes) * scale, lanes);
  });
}

void softmax_columns(float* out, const float* x, int64_t length, int64_t columns, int64_t stride) {
  alignas(64) float peaks[kAxisColumns];
  alignas(64) float totals[kAxisColumns];
  fold_columns<at_least>(peaks, length, columns, -kInfinity, elements_of(x, stride));
  fold_columns<add>(
      totals, length, columns, 0, [&](int64_t i, int64_t j, int64_t lanes) DMLX_LAMBDA {
        const Vec weight =
            decay(load_first(x + i * stride + j, lanes) - load_first(peaks + j, lanes));
        store_first(out + i * stride + j, weight, lanes);
        return weight;
      });
  for (int64_t j = 0; j < columns; ++j) totals[j] = 1 / totals[j];
  for (int64_t i = length - 1; i >= 0; --i) {
    float* row = out + i * stride;
    for_each_vector(columns, [&](int64_t j, int64_t lanes) DMLX_LAMBDA {
      store_first(row + j, load_first(row + j, lanes) * load_first(totals + j, lanes), lanes);
    });
  }
}

void softmax(void* out, const void* x, int64_t length, int64_t columns, int64_t stride) {
  const auto* from = static_cast<const float*>(x);
  if (stride == 1) return softmax_row(static_cast<float*>(out), from, length);
  softmax_columns(static_cast<float*>(out), from, length, columns, stride);
}

AxisLoop axis_loop(Op op) {
  switch (op) {
    case Op::ReduceSum:
      return reduce<add, 0>;
    case Op::ReduceMax:
      return reduce<maximum, -1>;
    case Op::ReduceMin:
      return reduce<minimum, 1>;
    case Op::Softmax:
      return softmax;
    default:
      return nullptr;
  }
}

void normalize(float* out, const float* x, int64_t count, float epsilon, bool centres) {
  const auto size = static_cast<float>(count);
  const Vec mean = centres ? fold_row<add>(count, 0, elements_of(x)) / size : Vec{};
  const Vec squares = fold_row<add>(count, 0, [=](int64_t i, int64_t lanes) DMLX_LAMBDA {
    const Vec deviation = load_first(x + i, lanes) - mean;
    return deviation * deviation;
  });
  const Vec scale = splat(1 / __builtin_sqrtf(squares[0] / size + epsilon));
  for_each_vector(count, [=](int64_t i, int64_t lanes) DMLX_LAMBDA {
    store_first(out + i, (load_first(x + i, lanes) - mean) * scale, lanes);
  });
}

float weigh_scores(float* scores, int64_t count, float scale, const float* mask,
                   RunningSoftmax& state) {
  const Vec highest =
      fold_row<at_least>(count, state.peak, [=](int64_t i, int64_t lanes) DMLX_LAMBDA {
        Vec score = load_first(scores + i, lanes) * scale;
        if (mask != nullptr) score += load_first(mask + i, lanes);
        store_first(scores + i, score, lanes);
        return score;
      });
  // While every score is -infinity, any finite peak gives them the weight 0.
  const Vec peak = at_least(highest, splat(-__FLT_MAX__));
  const float shrink = state.total == 0 ? 0 : decay(state.peak - peak)[0];
  state = {peak[0], state.total * shrink + exponentiate(scores, scores, count, peak)[0]};
  return shrink;
}

}  // namespace

void add_axis(Kernels& table) {
  table.axis_loop = axis_loop;
  table.normalize = normalize;
  table.weigh_scores = weigh_scores;
}

}  // namespace dmlx::cpu::DMLX_ISA
