// What Attention makes of NaN and infinity. Each way of spelling it has its own answer.
#pragma once

#include "graph/ops.h"

namespace dmlx {

// The mask is added to the scores, and may be float32 beside 16-bit operands. With Where as the
// `combine` attribute, an element of at most kHidden takes its score's place instead.
inline constexpr float kHidden = -1e30F;

template <class S>
bool mask_selects(const AttributesOf<S>& attributes) {
  return attributes.combine == Op::Where;
}

// The queries that give zeros where softmax gives NaN. The `position` attribute holds it.
enum class Zeroed : uint8_t {
  Blind,  // those whose scores are all -infinity
  None,
  All,
};

template <class S>
Zeroed zeroed_queries(const AttributesOf<S>& attributes) {
  return static_cast<Zeroed>(attributes.position);
}

}  // namespace dmlx
