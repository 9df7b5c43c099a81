// What one device can do, read once when it opens.
#pragma once

#include <array>

#include "backends/directml/api.h"
#include "tensor_desc.h"

namespace dmlx::directml {

inline constexpr std::array kLevels = {
    DML_FEATURE_LEVEL_1_0, DML_FEATURE_LEVEL_2_0, DML_FEATURE_LEVEL_2_1, DML_FEATURE_LEVEL_3_0,
    DML_FEATURE_LEVEL_3_1, DML_FEATURE_LEVEL_4_0, DML_FEATURE_LEVEL_4_1, DML_FEATURE_LEVEL_5_0,
    DML_FEATURE_LEVEL_5_1, DML_FEATURE_LEVEL_5_2, DML_FEATURE_LEVEL_6_0, DML_FEATURE_LEVEL_6_1,
    DML_FEATURE_LEVEL_6_2, DML_FEATURE_LEVEL_6_3, DML_FEATURE_LEVEL_6_4};

struct Capabilities {
  DML_FEATURE_LEVEL level = DML_FEATURE_LEVEL_5_0;
  std::array<bool, kDTypeCount> types = {};  // by DType: whether its `storage_type` is supported
  bool nibbles = false;                      // whether the two 4-bit types are
  int64_t max_buffer_bytes = 0;
  double submission_budget = 0;   // the cost that one submission should not exceed (rule 69)
  bool mappable_tensors = false;  // the host can reach tensors without a copy (rule 54)

  bool supports(DType dtype) const { return types[static_cast<size_t>(dtype)]; }
  bool has_bytes() const { return supports(DType::Int8) && supports(DType::UInt8); }
};

constexpr DML_TENSOR_DATA_TYPE nibble_type(DType dtype) {
  return dtype == DType::Int8 ? DML_TENSOR_DATA_TYPE_INT4 : DML_TENSOR_DATA_TYPE_UINT4;
}

// Bool, bfloat16 and float64 travel as unsigned integers (rules 72 and 75).
constexpr DML_TENSOR_DATA_TYPE storage_type(DType dtype) {
  switch (dtype) {
    case DType::Int8:
      return DML_TENSOR_DATA_TYPE_INT8;
    case DType::Int16:
      return DML_TENSOR_DATA_TYPE_INT16;
    case DType::Int32:
      return DML_TENSOR_DATA_TYPE_INT32;
    case DType::Int64:
      return DML_TENSOR_DATA_TYPE_INT64;
    case DType::Bool:
    case DType::UInt8:
      return DML_TENSOR_DATA_TYPE_UINT8;
    case DType::BFloat16:
    case DType::UInt16:
      return DML_TENSOR_DATA_TYPE_UINT16;
    case DType::UInt32:
      return DML_TENSOR_DATA_TYPE_UINT32;
    case DType::Float64:
    case DType::UInt64:
      return DML_TENSOR_DATA_TYPE_UINT64;
    case DType::Float16:
      return DML_TENSOR_DATA_TYPE_FLOAT16;
    case DType::Float32:
      return DML_TENSOR_DATA_TYPE_FLOAT32;
  }
  return DML_TENSOR_DATA_TYPE_UNKNOWN;
}

}  // namespace dmlx::directml
