// What replaces QuantizedMatMul on a backend that lacks it.
#pragma once

#include <functional>

#include "graph/graph.h"

namespace dmlx {

// The transposes of a QuantizedMatMul's weights: levels [N, K], and scales and zeros [N, G].
struct PackedRows {
  NodeId levels;
  NodeId scales;
  NodeId zeros;
  int64_t group;
};

NodeId widened_rows(Graph& graph, const PackedRows& rows);  // float32 [N, K]

// A QuantizedMatMul  ->  a product with the widened weights, unless `keep` says so.
Graph widen_weights(const Graph& graph, const std::function<bool(const Node&)>& keep);

// Whether a kernel can take this QuantizedMatMul's weights, which it packs once.
bool has_packable_weights(const Graph& graph, const Node& node);
bool is_packable(int64_t depth, int64_t group);  // as far as its sizes go

}  // namespace dmlx
