// What replaces IntegerMatMul and IntegerConv2d where no kernel takes them.
#pragma once

#include <functional>

#include "graph/graph.h"

namespace dmlx {

// An integer product  ->  the int32 sum of float32 products over pieces of its depth, each short
// enough to be exact. One stays if its weights are constants, and `is_native` accepts it. Gives
// nothing if all stay.
std::optional<Graph> spell_out_integer_products(const Graph& graph,
                                                const std::function<bool(const Node&)>& is_native);

}  // namespace dmlx
