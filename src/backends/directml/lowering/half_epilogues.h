// Keeps float16 activations narrow where DirectML can fuse the operators after a product.
#pragma once

#include "graph/graph.h"

namespace dmlx::directml {

// For Precision::Float16, which widens each product's result before its bias and activation. Other
// backends fuse those casts; here they would be passes over memory that keep anything from fusing.
//
//   float16(relu(float32(conv) + bias))  ->  relu(conv + float16(bias))
//
// The bias and each sum are rounded to float16.
Graph narrow_epilogues(const Graph& graph);

}  // namespace dmlx::directml
