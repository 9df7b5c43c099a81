// The rules behind `recognize_compounds`, and what they read a graph with.
#pragma once

#include "passes/rewrite.h"

namespace dmlx::patterns {

using Match = std::optional<NodeId>;

Match spelled_norm(const Rewrite& r);
Match spelled_gelu(const Rewrite& r);
Match spelled_log_sum(const Rewrite& r);
Match spelled_attention(const Rewrite& r);
Match flattened_product(const Rewrite& r);

// The operand of a node of `op`.
Match operand_of(const Graph& g, Match id, Op op);
NodeId unbroadcast(const Graph& g, NodeId id);
bool is_along_last_axis(const Node& node);

struct WithScalar {
  NodeId tensor;
  double scalar;
};

// tensor + scalar or tensor * scalar, in either order. Dividing by a scalar counts as multiplying.
std::optional<WithScalar> with_scalar(const Graph& g, NodeId id, Op op);

}  // namespace dmlx::patterns
