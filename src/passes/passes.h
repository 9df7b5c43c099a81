// The graph-to-graph passes that need no knowledge of a backend.
#pragma once

#include <functional>

#include "graph/graph.h"

namespace dmlx {

// Replaces work on empty tensors by its result. Only inputs and constant outputs stay empty.
Graph remove_empty_tensors(const Graph& graph);

// Merges views, and drops operators that change nothing. Results keep their values.
Graph simplify(const Graph& graph);

// Computes each common subexpression once.
Graph merge_duplicates(const Graph& graph);

// f(view(p), y)  ->  view(f(p, y under the inverse view)), where p comes from a product, window or
// norm, so that the element-wise f can join that kernel. Results keep their values.
Graph hoist_above_views(const Graph& graph);

// conv(x, w) * scale + shift  ->  conv(x, w * scale) + shift, for constants that vary by channel
// alone, which covers batch normalisation. Rounding changes.
Graph fold_into_convolutions(const Graph& graph);

// a @ w1 + b1, a @ w2 + b2...  ->  slices of a @ [w1 w2...] + [b1 b2...], for constant weights,
// float or packed, unless that would add steps or hold a weight twice. Only the order of sums may
// change.
Graph merge_products(const Graph& graph);

// Computes the one output of a graph that has no inputs.
using Evaluator = std::function<ConstBytes(const Graph&)>;

// Turns what depends on no input into constants, unless it is far larger than its sources.
Graph fold_constants(const Graph& graph, const Evaluator& evaluate);

}  // namespace dmlx
