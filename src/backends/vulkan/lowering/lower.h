// Turns a plan's steps into kernels. Pure: nothing here touches a device.
//
// Sizes may vary. A choice that depends on them is then put off: each alternative is lowered, under
// a condition, and a call runs the kernels whose conditions its sizes meet.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "backends/vulkan/capabilities.h"
#include "backends/vulkan/compiler/shader.h"
#include "plan/plan.h"

namespace dmlx::vulkan {

// Kernels index with 32 bits, and may step a little past the end before they check.
inline constexpr int64_t kMostElements = (int64_t{1} << 31) - (int64_t{1} << 20);

// To be tested in order, as one may rest on a Decision that is made only under those before it.
using Conditions = std::vector<Condition>;

// A named size of the backend's own, such as which tiles a product takes.
struct Decision {
  using Rule = std::function<int64_t(const Shape& inputs)>;

  Symbol symbol;
  Sizes inputs;
  Rule rule;
  Conditions conditions;
};

struct Kernel {
  Shader shader;
  std::string variant;  // which shader and tiles, for people
  Sizes figures = {};   // one for each "{}" in `variant`
  Size groups = 0;
  Size count = 0;  // the push constant
  // Set as the kernel is added:
  SymbolicStep step = {};
  Conditions conditions = {};
  size_t origin = 0;  // the step of the original plan
  // A kernel that does several steps brings these two, and its step's sources, itself.
  std::string name = {};
  Size flops = 0;  // that step's, if this kernel does its operator
  Size bytes = 0;
};

struct Lowered {
  std::vector<SymbolicStorage> storages;
  std::vector<Decision> decisions;  // each after those that it rests on
  std::vector<Kernel> kernels;
  bool is_general = false;  // the graph has named sizes
};

// Picks one of the `count` variants of a fixed step, which come in order of estimated time.
using Chooser =
    std::function<size_t(const SymbolicPlan& plan, const SymbolicStep& step, size_t count)>;

bool has_kernel(const Node& node);
std::optional<std::string> why_no_kernel(const Graph& graph, NodeId id,
                                         const Capabilities& capabilities);
PlanOptions plan_options();
// Decisions are numbered from `free_symbol` on, which is 0 if the graph has no named size.
Lowered lower(const SymbolicPlan& plan, Symbol free_symbol, const Capabilities& capabilities,
              const Chooser& choose);

}  // namespace dmlx::vulkan
