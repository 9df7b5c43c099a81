// What Attention makes of NaN and infinity. Each way of spelling it has its own answer.
#pragma once

#include "graph/ops.h"

namespace dmlx {

// The mask is added to the scores, and may be float32 beside 16-bit operands. With
// `mask_selects`, an element of at most kHidden takes its score's place instead.
inline constexpr float kHidden = -1e30F;

// The queries that give zeros where softmax gives NaN.
enum class Zeroed : uint8_t {
  Blind,  // those whose scores are all -infinity
  None,   // with `nan_if_blind`
  All,    // with `zero_if_nan`
};

template <class S>
Zeroed zeroed_queries(const AttributesOf<S>& attributes) {
  if (attributes.zero_if_nan) return Zeroed::All;
  return attributes.nan_if_blind ? Zeroed::None : Zeroed::Blind;
}

}  // namespace dmlx
