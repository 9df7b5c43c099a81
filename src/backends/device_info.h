// What a driver reports about an adapter. What it does not report stays empty.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

namespace dmlx {

enum class DeviceType : uint8_t { Discrete, Integrated, Cpu, Npu, Software };  // best first

struct DeviceInfo {
  std::string id;       // "cpu", "vulkan:0", "directml:1"
  std::string backend;  // its Provider's name
  std::string name;
  DeviceType type = DeviceType::Cpu;
  std::optional<std::string> vendor;
  std::optional<std::string> driver_version;
  std::optional<int64_t> cores;
  std::optional<int64_t> clock_mhz;
  std::optional<int64_t> total_memory;  // bytes, as are the other memory sizes
  std::optional<int64_t> max_allocation;
  std::optional<int64_t> max_work_group_size;
  std::optional<std::array<int64_t, 3>> max_work_group_shape;
  std::optional<std::array<int64_t, 3>> max_work_group_count;
  std::optional<int64_t> local_memory;
  std::optional<std::array<int64_t, 2>> max_image_2d;
  std::optional<bool> unified_memory;
  std::optional<std::string> feature_level;    // DirectML's, such as "6_4"
  std::optional<std::string> instruction_set;  // the CPU engine's, such as "avx2"
  std::optional<int64_t> subgroup_size;
  std::optional<bool> supports_float16;
  std::optional<bool> supports_float16_denormals;
  std::optional<bool> supports_subgroups;
  std::optional<bool> supports_int8_dot_product;
  std::optional<bool> supports_matrix_units;
};

// The maker behind a PCI vendor id, if it is a well-known one.
std::optional<std::string> vendor_name(uint32_t vendor_id);

}  // namespace dmlx
