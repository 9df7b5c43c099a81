#include "passes/magnitudes.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <map>

namespace dmlx {
namespace {

constexpr size_t kMostRemembered = 1 << 16;

// Floats without their signs order as their bits do, and a loop over integers vectorises.
template <class Real, class Bits>
Magnitudes measure(const Constant& constant) {
  constexpr auto kInfinite = std::bit_cast<Bits>(std::numeric_limits<Real>::infinity());
  const ConstBytes bytes = constant.load();
  Bits smallest = kInfinite;
  Bits largest = 0;
  Bits largest_finite = 0;
  for (const Bits bits :
       std::span(reinterpret_cast<const Bits*>(bytes.get()), constant.size() / sizeof(Bits))) {
    const Bits size = bits & std::numeric_limits<Bits>::max();
    smallest = std::min(smallest, size);
    largest = std::max(largest, size);
    largest_finite = std::max(largest_finite, size < kInfinite ? size : 0);
  }
  return {std::bit_cast<Real>(smallest), std::bit_cast<Real>(largest_finite), largest < kInfinite};
}

}  // namespace

std::optional<Magnitudes> magnitudes_of(const Graph& graph, NodeId id) {
  const Node& node = graph[view_source(graph, id)];
  if (node.op != Op::Constant || !is_float(node.dtype) || is_narrow_float(node.dtype)) return {};
  // Compiling a model again must not read, or fold, all its weights again.
  thread_local std::map<Fingerprint, Magnitudes> known;
  const Fingerprint key = node.constant->fingerprint().with(item_size(node.dtype));
  if (const auto found = known.find(key); found != known.end()) return found->second;
  if (known.size() == kMostRemembered) known.clear();
  return known[key] = node.dtype == DType::Float32 ? measure<float, int32_t>(*node.constant)
                                                   : measure<double, int64_t>(*node.constant);
}

}  // namespace dmlx
