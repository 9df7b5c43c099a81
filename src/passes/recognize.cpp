#include "passes/recognize.h"

#include "passes/recognize/patterns.h"

namespace dmlx {
namespace {

using namespace patterns;

constexpr Match (*kCompounds[])(const Rewrite&) = {
    spelled_norm, spelled_gelu, spelled_log_sum, spelled_attention, flattened_product,
};

}  // namespace

Graph recognize_compounds(const Graph& graph) {
  return rewrite(graph, [](const Rewrite& r) -> Match {
    if (!is_float(r.node().dtype)) return {};
    for (const auto rule : kCompounds) {
      if (const Match result = rule(r)) return result;
    }
    return {};
  });
}

}  // namespace dmlx
