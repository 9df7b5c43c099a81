// Rewrites of the layers that image models are made of.
#pragma once

#include <functional>

#include "graph/graph.h"

namespace dmlx {

// Finds GroupNorm and Resample in what the operators and the exporters spell them with, where
// `keep` accepts the result. It expects a simplified graph. Rounding changes.
Graph join_layers(const Graph& graph, const std::function<bool(const Node&)>& keep);

// conv(each pixel repeated 2 x 2, 3 x 3 weights)  ->  four interleaved 2 x 2 convolutions of the
// small image, which take 4/9 of the work. Rounding changes, and a NaN may become an infinity.
Graph convolve_before_upsampling(const Graph& graph);

}  // namespace dmlx
