// Rounds a matrix of floats to small integers, with a scale for each block of a column.
#pragma once

#include "graph/constant.h"
#include "passes/weight_matrix.h"

namespace dmlx {

inline constexpr int64_t kRoundedBlock = 32;

// Both are computed as they are read. The scales have 8 significant bits, so 16 bits hold them.
struct RoundedWeights {
  ConstantPtr levels;  // int8 [columns, depth]
  ConstantPtr scales;  // float32 [columns, blocks]
};

// `values` are float32, and `bits` is 4 or 8. Reading throws at a value that is not finite, and
// names `subject`.
RoundedWeights round_weights(ConstantPtr values, const WeightMatrix& matrix, int bits,
                             std::string subject);

}  // namespace dmlx
