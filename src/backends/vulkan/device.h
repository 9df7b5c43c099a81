// Everything that one open device's programs share.
#pragma once

#include "backends/vulkan/compiler/pipelines.h"
#include "backends/vulkan/driver/memory.h"
#include "memory/weight_cache.h"

namespace dmlx::vulkan {

struct Device {
  Device(size_t adapter_index, bool validated, std::string_view disabled)
      : context(adapter_index, validated, disabled), memory(context), pipelines(context) {}

  Context context;
  Memory memory;
  Pipelines pipelines;
  WeightCache<const Location> weights;
};

}  // namespace dmlx::vulkan
