// Finds the compound primitives where an exporter or a user has spelled them out.
#pragma once

#include "graph/graph.h"

namespace dmlx {

// Turns spelled-out layer norm, RMS norm, GELU and attention into their primitives, keeps a
// spelled-out log-softmax accurate near 0, and moves reshapes out from between a matrix product
// and its element-wise tail. It expects a simplified graph without duplicates, and leaves views
// and broadcasts for `simplify` to tidy.
//
// Rounding changes. So does NaN in attention, whether or not the spelling guarded against it: a
// query whose keys are all masked with -infinity gives zeros, and a NaN score gives NaN.
Graph recognize_compounds(const Graph& graph);

}  // namespace dmlx
