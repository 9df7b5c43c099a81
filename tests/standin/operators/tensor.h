// A checked tensor description, and the elements that it picks out of memory.
#pragma once

#include <cstddef>
#include <vector>

#include "operators/element.h"

namespace standin {

using Sizes = std::vector<uint64_t>;

uint64_t product(const Sizes& sizes, size_t begin = 0, size_t end = SIZE_MAX);
Sizes packed_strides(const Sizes& sizes);
void poison(std::byte* data, uint64_t bytes);

// Steps `at` to the next coordinates in row-major order; false after the last.
bool advance(Sizes& at, const Sizes& sizes);

struct Tensor {
  explicit Tensor(const DML_TENSOR_DESC& desc);

  size_t rank() const { return sizes.size(); }
  uint64_t count() const { return product(sizes); }
  uint64_t spanned_bytes() const;  // up to the end of the last element
  bool overlaps_itself() const;

  Type type;
  bool owned;
  Sizes sizes;
  Sizes strides;
  uint64_t total_bytes;
  uint64_t alignment;
};

// Elements are numbered in row-major order of the sizes, whatever the strides.
class View {
 public:
  View() = default;  // an absent optional tensor
  View(const Tensor& tensor, std::byte* data);

  explicit operator bool() const { return data_ != nullptr; }
  Bits operator[](uint64_t index) const;
  double real(uint64_t index) const { return real_from((*this)[index], type); }
  Wide integer(uint64_t index) const { return integer_from((*this)[index], type); }
  std::vector<float> floats(uint64_t first, uint64_t length) const;

  void set(uint64_t index, Bits bits) const;
  void set_real(uint64_t index, double value) const { set(index, real_to(value, type)); }

  Type type = DML_TENSOR_DATA_TYPE_UNKNOWN;
  Sizes sizes;
  uint64_t count = 0;

 private:
  struct Run {
    uint32_t size;
    uint64_t byte_stride;
  };

  std::byte* address(uint64_t index) const;

  std::byte* data_ = nullptr;
  uint64_t element_bytes_ = 0;
  std::vector<Run> runs_;  // innermost first, with neighbours merged where the strides allow
};

}  // namespace standin
