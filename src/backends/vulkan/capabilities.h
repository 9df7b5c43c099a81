// What kernels may count on, read once from the driver. No Vulkan type appears here.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "backends/device_info.h"

namespace dmlx::vulkan {

inline constexpr int64_t kThreads = 256;  // the largest work group that every device must take
inline constexpr int64_t kWarp = 32;      // the threads that share a fragment of known layout
// Of every tensor's address. It also keeps two tensors out of one cache line.
inline constexpr int64_t kAlignment = 256;
inline constexpr size_t kMostLoads = 9;  // the addresses that the push constants have room for

// The shape of a cooperative matrix product.
struct Fragment {
  int64_t m;
  int64_t n;
  int64_t k;

  bool operator==(const Fragment&) const = default;
};

// Whether kernels know which thread holds which element: shaders/fragment_layout.slang.
enum class FragmentLayout : uint8_t { Unknown, Known, Emulated };

struct Capabilities {
  DeviceType type = DeviceType::Discrete;
  int64_t cores = 1;  // an estimate where the driver does not say
  int64_t memory = 0;
  int64_t shared_memory = 0;
  int64_t subgroup = 1;              // the size that a pipeline can insist on; 1 when there is none
  std::optional<Fragment> fragment;  // float16 factors and float32 sums
  bool doubles_factors = false;      // two threads hold each element of a factor
  bool half_sums = false;            // a fragment of sums may be float16 too
  bool matrix2 = false;              // VK_NV_cooperative_matrix2; only with `half_sums`
  FragmentLayout fragment_layout = FragmentLayout::Unknown;  // only beside `fragment`
  std::optional<Fragment> byte_fragment;  // int8 and int32; only beside `fragment`
  bool integer_dot_product = false;
  bool native_float16 = false;  // conversions round to even and keep denormals
  bool float64 = false;
  bool atomics64 = false;
  bool unified_memory = false;  // the host reads device memory through its caches
};

}  // namespace dmlx::vulkan
