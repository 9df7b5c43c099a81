// Turns a plan's steps into kernels. Pure: nothing here touches a device.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "backends/vulkan/capabilities.h"
#include "backends/vulkan/compiler/shader.h"
#include "plan/plan.h"

namespace dmlx::vulkan {

struct Kernel {
  Shader shader;
  std::string variant;  // which shader and tiles, for people
  int64_t groups = 0;
  int64_t count = 0;  // the push constant
  // Set as the kernel is added:
  size_t origin = 0;  // the step of the original plan
  std::string name = {};
  int64_t flops = 0;
};

// A step of `plan` runs as `kernels[step.tag]`.
struct Lowered {
  Plan plan;
  std::vector<Kernel> kernels;
};

// Picks one of the `count` variants of a step, which come in order of estimated time.
using Chooser = std::function<size_t(const Plan& plan, const Step& step, size_t count)>;

bool has_kernel(const Node& node);
std::optional<std::string> why_no_kernel(const Graph& graph, NodeId id,
                                         const Capabilities& capabilities);
PlanOptions plan_options();
Lowered lower(const Plan& plan, const Capabilities& capabilities, const Chooser& choose);

}  // namespace dmlx::vulkan
