#include "backends/vulkan/driver/quirks.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "base/error.h"

namespace dmlx::vulkan {
namespace {

bool has_amds_own_driver(const Adapter& adapter) {
  return adapter.v12.driverID == VK_DRIVER_ID_AMD_PROPRIETARY ||
         adapter.v12.driverID == VK_DRIVER_ID_AMD_OPEN_SOURCE;
}

struct Quirk {
  std::string_view disables;
  bool (*affects)(const Adapter&);
};

constexpr Quirk kQuirks[] = {
    // The driver claims matrix units on cards without. They came with RDNA 3, as did dot products
    // of mixed signs.
    {"cooperative_matrix",
     [](const Adapter& adapter) {
       return has_amds_own_driver(adapter) &&
              !adapter.v13.integerDotProduct4x8BitPackedMixedSignednessAccelerated;
     }},
    // Asking for the matrix shapes crashes on a Radeon 860M (GPUOpen-Drivers/AMDVLK, report 422).
    {"cooperative_matrix",
     [](const Adapter& adapter) {
       return has_amds_own_driver(adapter) &&
              adapter.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
     }},
    // llama.cpp measured an Arc A770 at 27% of its speed without them (its discussion 13530). Xe2,
    // which gains from them, has no subgroups of 8.
    {"cooperative_matrix",
     [](const Adapter& adapter) {
       return adapter.properties.vendorID == kIntel && adapter.v13.minSubgroupSize < 16;
     }},
    // With LP_NATIVE_VECTOR_WIDTH=512, lavapipe 26.2 crashes as it compiles a matrix product.
    {"cooperative_matrix",
     [](const Adapter& adapter) {
       return adapter.v12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE && adapter.v11.subgroupSize != 8;
     }},
};

struct Switch {
  std::string_view name;
  bool serves_matrices;
  void (*turn_off)(Capabilities&);
};

constexpr Switch kSwitches[] = {
    {"cooperative_matrix", true, [](Capabilities& has) { has.fragment.reset(); }},
    {"cooperative_matrix2", false, [](Capabilities& has) { has.matrix2 = false; }},
    {"fragment_layout", false,
     [](Capabilities& has) { has.fragment_layout = FragmentLayout::Unknown; }},
    {"subgroups", true, [](Capabilities& has) { has.subgroup = 1; }},
    {"float16", true, [](Capabilities& has) { has.native_float16 = false; }},
    {"byte_matrix", false, [](Capabilities& has) { has.byte_fragment.reset(); }},
    {"integer_dot_product", false, [](Capabilities& has) { has.integer_dot_product = false; }},
    {"float64", false, [](Capabilities& has) { has.float64 = false; }},
    {"atomics64", false, [](Capabilities& has) { has.atomics64 = false; }},
    {"unified_memory", false, [](Capabilities& has) { has.unified_memory = false; }},
};

std::vector<std::string_view> split(std::string_view names) {
  std::vector<std::string_view> parts;
  for (size_t start = names.find_first_not_of(", "); start < names.size();) {
    const size_t end = names.find_first_of(", ", start);
    parts.push_back(names.substr(start, end - start));
    start = names.find_first_not_of(", ", end);
  }
  return parts;
}

}  // namespace

std::string disabled_by_quirks(const Adapter& adapter) {
  std::string names;
  for (const Quirk& quirk : kQuirks) {
    if (quirk.affects(adapter)) names += text("{},", quirk.disables);
  }
  return names;
}

std::string disabled_by_user() {
  const char* setting = std::getenv("DMLX_VULKAN_DISABLE");
  return setting ? setting : "";
}

bool disables_matrices(std::string_view names) {
  const std::vector<std::string_view> parts = split(names);
  return std::ranges::any_of(kSwitches, [&](const Switch& one) {
    return one.serves_matrices && std::ranges::count(parts, one.name) > 0;
  });
}

void disable(Capabilities& capabilities, std::string_view names) {
  for (const std::string_view name : split(names)) {
    const Switch* found = std::ranges::find(kSwitches, name, &Switch::name);
    require(found != std::end(kSwitches), ErrorKind::Value,
            "DMLX_VULKAN_DISABLE names '{}'; it takes cooperative_matrix, cooperative_matrix2, "
            "fragment_layout, subgroups, float16, byte_matrix, integer_dot_product, float64, "
            "atomics64 and unified_memory, separated by commas",
            name);
    found->turn_off(capabilities);
    if (found->serves_matrices) capabilities.fragment.reset();
    if (capabilities.fragment) continue;
    capabilities.byte_fragment.reset();
    capabilities.matrix2 = false;
    capabilities.fragment_layout = FragmentLayout::Unknown;
  }
}

}  // namespace dmlx::vulkan
