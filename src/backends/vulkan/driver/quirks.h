// Capabilities that a driver claims and dmlx leaves off: for a known fault, or on request.
#pragma once

#include <string>
#include <string_view>

#include "backends/vulkan/driver/adapter.h"

namespace dmlx::vulkan {

// For tests: any device with matrix units emulates a known fragment layout, and chooses tiles as
// if it had this many cores.
inline constexpr const char* kEmulationVariable = "_DMLX_VULKAN_EMULATE";

// Each is a list of capabilities' names, separated by commas.
std::string disabled_by_quirks(const Adapter& adapter);
std::string disabled_by_user();  // DMLX_VULKAN_DISABLE

// Whether the list turns off matrix units, or something that they need.
bool disables_matrices(std::string_view names);
// Throws ErrorKind::Value for an unknown name.
void disable(Capabilities& capabilities, std::string_view names);

}  // namespace dmlx::vulkan
