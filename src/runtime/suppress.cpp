#include "runtime/suppress.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/interrupt.h"

namespace dmlx {
namespace {

template <class T>
T scalar(const Tensor& tensor) {
  T value;
  std::memcpy(&value, tensor.on_host().get(), sizeof value);
  return value;
}

struct Box {
  float top;
  float left;
  float bottom;
  float right;

  explicit Box(const float* corners)
      : top(std::min(corners[0], corners[2])),
        left(std::min(corners[1], corners[3])),
        bottom(std::max(corners[0], corners[2])),
        right(std::max(corners[1], corners[3])) {}

  float area() const { return (bottom - top) * (right - left); }

  bool overlaps(const Box& other, float limit) const {
    const float height = std::min(bottom, other.bottom) - std::max(top, other.top);
    const float width = std::min(right, other.right) - std::max(left, other.left);
    if (!(height > 0 && width > 0)) return false;
    const float shared = height * width;
    return shared / (area() + other.area() - shared) > limit;
  }
};

struct Candidate {
  float score;
  int64_t index;

  // The heap gives the highest score first, and of a tie the first box.
  bool operator<(const Candidate& other) const {
    return score < other.score || (score == other.score && index > other.index);
  }
};

struct Limits {
  int64_t most;
  float overlap;
  float score;  // NaN admits every score
};

// Few scores pass, so whole groups are first tested in a loop that compilers vectorise.
std::vector<Candidate> candidates_of(std::span<const float> scores, float threshold) {
  constexpr int64_t kGroup = 32;
  const auto passes = [=](float score) { return !(score <= threshold); };
  std::vector<Candidate> candidates;
  for (int64_t first = 0; first < std::ssize(scores); first += kGroup) {
    const int64_t end = std::min(first + kGroup, std::ssize(scores));
    if (end - first == kGroup) {
      int passed = 0;
      for (int64_t i = 0; i < kGroup; ++i) passed += passes(scores[first + i]) ? 1 : 0;
      if (passed == 0) continue;
    }
    for (int64_t i = first; i < end; ++i) {
      if (passes(scores[i]) && !std::isnan(scores[i])) candidates.push_back({scores[i], i});
    }
  }
  return candidates;
}

// A heap spares sorting the many candidates that the limit leaves unread.
std::vector<int64_t> select(const float* boxes, std::span<const float> scores, Limits limits) {
  std::vector<Candidate> candidates = candidates_of(scores, limits.score);
  std::make_heap(candidates.begin(), candidates.end());
  std::vector<int64_t> indices;
  std::vector<Box> kept;
  for (; !candidates.empty() && std::ssize(kept) < limits.most; candidates.pop_back()) {
    check_interrupt_every(256, candidates.size());
    std::pop_heap(candidates.begin(), candidates.end());
    const Box box(boxes + 4 * candidates.back().index);
    if (std::ranges::none_of(kept, [&](const Box& x) { return box.overlaps(x, limits.overlap); })) {
      kept.push_back(box);
      indices.push_back(candidates.back().index);
    }
  }
  return indices;
}

}  // namespace

Tensor suppress(std::span<const Tensor> operands) {
  const Shape& shape = operands[1].shape();
  require(shape.size() == 3 && operands[0].shape() == Shape{shape[0], shape[2], 4},
          ErrorKind::Shape, "suppress: boxes of shape {} do not fit scores of shape {}",
          operands[0].shape(), shape);
  const ConstBytes box_bytes = operands[0].on_host();
  const ConstBytes score_bytes = operands[1].on_host();
  const auto* boxes = reinterpret_cast<const float*>(box_bytes.get());
  const auto* scores = reinterpret_cast<const float*>(score_bytes.get());
  const Limits limits{scalar<int64_t>(operands[2]), scalar<float>(operands[3]),
                      scalar<float>(operands[4])};
  const int64_t count = shape[2];
  std::vector<int64_t> rows;
  for (int64_t list = 0; count > 0 && list < shape[0] * shape[1]; ++list) {
    check_interrupt();
    const int64_t batch = list / shape[1];
    for (const int64_t index :
         select(boxes + 4 * batch * count, std::span(scores + list * count, count), limits)) {
      rows.insert(rows.end(), {batch, list % shape[1], index});
    }
  }
  Tensor result(operands[0].device(), DType::Int64, {std::ssize(rows) / 3, 3});
  result.buffer().write(reinterpret_cast<const std::byte*>(rows.data()));
  return result;
}

}  // namespace dmlx
