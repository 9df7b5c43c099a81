// The value of a graph that has no inputs, as a constant that is computed only when it is loaded.
#pragma once

#include "passes/passes.h"

namespace dmlx {

// Casts, concatenations and the unpacking of bit fields give one that can be read in parts.
ConstantPtr lazy_constant(const Graph& recipe, const Evaluator& evaluate);

}  // namespace dmlx
