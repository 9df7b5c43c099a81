// Keeps float16 activations narrow where a backend's operators do not convert as they read.
#pragma once

#include "graph/graph.h"

namespace dmlx::half_precision {

// A narrow product's result is widened before its bias and activation. Kernels of dmlx's own fuse
// those casts. In DirectML they would be passes over memory that keep anything from fusing.
//
//   float16(relu(float32(conv) + bias))  ->  relu(conv + float16(bias))
//
// The bias and each sum are rounded to float16.
Graph narrow_epilogues(const Graph& graph);

}  // namespace dmlx::half_precision
