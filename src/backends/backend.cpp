#include "backends/backend.h"

namespace dmlx {

InstallPaths& install_paths() {
  // Never destroyed, as a daemon thread may still be compiling while the process exits.
  static auto* paths = new InstallPaths;
  return *paths;
}

std::optional<std::string> vendor_name(uint32_t vendor_id) {
  static constexpr std::pair<uint32_t, const char*> kVendors[] = {
      {0x1002, "AMD"},   {0x1010, "Imagination"}, {0x106b, "Apple"},        {0x10de, "NVIDIA"},
      {0x13b5, "Arm"},   {0x1414, "Microsoft"},   {0x14e4, "Broadcom"},     {0x5143, "Qualcomm"},
      {0x8086, "Intel"}, {0x10005, "Mesa"},       {0x4d4f4351, "Qualcomm"},
  };
  for (const auto& [id, name] : kVendors) {
    if (id == vendor_id) return name;
  }
  return std::nullopt;
}

}  // namespace dmlx
