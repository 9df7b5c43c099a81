// Turns a row of any type into signed integers in the same order, and those into the result, so
// that one sort serves every type.
#pragma once

#include <functional>

#include "tensor_desc.h"

namespace dmlx::cpu::scalar {

// The elements of x and of the output are `stride` apart, and the keys are packed.
struct SortRow {
  const void* x;
  void* keys;
  void* output;
  int64_t length;
  int64_t stride;
  bool descending;
};

using SortLongs = std::function<void(void* keys, int64_t count)>;

// Each function works on the elements from `begin` to `end`.
struct SortKeys {
  int64_t key_bytes;  // 4 or 8
  // Returns whether the keys have left out something that `repair` must bring back.
  bool (*encode)(const SortRow& row, int64_t begin, int64_t end);
  void (*decode)(const SortRow& row, int64_t begin, int64_t end);
  // Runs on a whole row, after `decode`.
  void (*repair)(const SortRow& row, const SortLongs& sort);
};

SortKeys keys_for_values(DType dtype);
SortKeys keys_for_positions(DType dtype);

}  // namespace dmlx::cpu::scalar
