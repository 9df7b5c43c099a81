// Decides which values of a graph are held in float16.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace dmlx::half_precision {

// Float16 rounds every smaller magnitude to a finite number.
inline constexpr double kOverflow = 65520;

struct Choice {
  bool is_narrow = false;  // a product to compute in float16
  bool is_wanted = false;  // it gets a float16 form
  bool is_exact = false;   // it exists in float32 anyway, for the readers that are not narrow
  bool is_widened_early = false;  // a reshape that is read in float32 alone, from memory
  double scale = 1;               // the float16 form is the value over this power of two
};

// The products and what they read, and with `narrows_storage` the values between them too.
std::vector<Choice> choose(const Graph& graph, bool narrows_storage);

// These only pick or average their operands' values, so they can work in float16 themselves.
bool passes_values_on(const Node& node);
// How many of the leading operands of such a node, or of a product, are then float16.
size_t narrowed_operands(const Node& node);

}  // namespace dmlx::half_precision
