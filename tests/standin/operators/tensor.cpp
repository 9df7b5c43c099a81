#include "operators/tensor.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "breach.h"

namespace standin {
namespace {

template <class T>
Bits load(const std::byte* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class T>
void store(std::byte* address, Bits bits) {
  const auto value = static_cast<T>(bits);
  std::memcpy(address, &value, sizeof value);
}

void check_extent(const Tensor& tensor) {
  Wide count = 1;
  Wide span = 1;
  for (size_t axis = 0; axis < tensor.rank(); ++axis) {
    count *= tensor.sizes[axis];
    span += Wide{tensor.sizes[axis] - 1} * tensor.strides[axis];
    require(count <= UINT32_MAX && span <= UINT32_MAX, 21, "sizes ", tensor.sizes, " with strides ",
            tensor.strides, " exceed 2^32 - 1 elements");
  }
  require(tensor.total_bytes >= tensor.spanned_bytes() && tensor.total_bytes % 4 == 0, 20,
          "a total size of ", tensor.total_bytes, " bytes must be a multiple of 4 and at least ",
          tensor.spanned_bytes());
}

}  // namespace

uint64_t product(const Sizes& sizes, size_t begin, size_t end) {
  uint64_t result = 1;
  for (size_t axis = begin; axis < std::min(end, sizes.size()); ++axis) result *= sizes[axis];
  return result;
}

Sizes packed_strides(const Sizes& sizes) {
  Sizes strides;
  for (size_t axis = 0; axis < sizes.size(); ++axis) strides.push_back(product(sizes, axis + 1));
  return strides;
}

void poison(std::byte* data, uint64_t bytes) {
  const uint64_t whole = bytes / sizeof kPoison * sizeof kPoison;
  for (uint64_t at = 0; at < whole; at += sizeof kPoison) store<Bits>(data + at, kPoison);
  std::memcpy(data + whole, &kPoison, bytes - whole);
}

bool advance(Sizes& at, const Sizes& sizes) {
  for (size_t axis = at.size(); axis-- > 0;) {
    if (++at[axis] < sizes[axis]) return true;
    at[axis] = 0;
  }
  return false;
}

Tensor::Tensor(const DML_TENSOR_DESC& desc) {
  require(desc.Type == DML_TENSOR_TYPE_BUFFER && desc.Desc != nullptr, kReference,
          "a tensor is not a buffer tensor");
  const auto& buffer = *static_cast<const DML_BUFFER_TENSOR_DESC*>(desc.Desc);
  const UINT dimensions = buffer.DimensionCount;
  require(buffer.DataType <= DML_TENSOR_DATA_TYPE_INT64 && is_in(buffer.DataType, kAnyType), 72,
          "data type ", buffer.DataType, " is not usable");
  require(dimensions >= 1 && buffer.Sizes != nullptr, 16, "a tensor has no dimension");
  require(dimensions <= DML_TENSOR_DIMENSION_COUNT_MAX1, 17, "a tensor has rank ", dimensions);

  type = buffer.DataType;
  owned = (buffer.Flags & DML_TENSOR_FLAG_OWNED_BY_DML) != 0;
  sizes.assign(buffer.Sizes, buffer.Sizes + dimensions);
  strides =
      buffer.Strides ? Sizes(buffer.Strides, buffer.Strides + dimensions) : packed_strides(sizes);
  total_bytes = buffer.TotalTensorSizeInBytes;
  alignment = buffer.GuaranteedBaseOffsetAlignment;

  require(std::ranges::count(sizes, 0) == 0, 16, "sizes ", sizes, " hold a 0");
  require(alignment == 0 || (std::has_single_bit(alignment) && alignment >= size_of(type)), 22,
          "a guaranteed alignment of ", alignment, " does not suit ", name_of(type));
  check_extent(*this);
}

uint64_t Tensor::spanned_bytes() const {
  uint64_t last = 0;
  for (size_t axis = 0; axis < rank(); ++axis) last += (sizes[axis] - 1) * strides[axis];
  return (last + 1) * size_of(type);
}

bool Tensor::overlaps_itself() const {
  std::vector<size_t> axes(rank());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::sort(axes, {}, [&](size_t axis) { return strides[axis]; });
  uint64_t covered = 1;
  for (size_t axis : axes) {
    if (sizes[axis] > 1 && strides[axis] < covered) return true;
    covered += (sizes[axis] - 1) * strides[axis];
  }
  return false;
}

View::View(const Tensor& tensor, std::byte* data)
    : type(tensor.type),
      sizes(tensor.sizes),
      count(tensor.count()),
      data_(data),
      element_bytes_(size_of(type)) {
  for (size_t axis = sizes.size(); axis-- > 0;) {
    const Run run{static_cast<uint32_t>(sizes[axis]), tensor.strides[axis] * element_bytes_};
    if (run.size == 1) continue;
    if (!runs_.empty() && runs_.back().size * runs_.back().byte_stride == run.byte_stride) {
      runs_.back().size *= run.size;
    } else {
      runs_.push_back(run);
    }
  }
  if (runs_.empty()) runs_.push_back({1, 0});
}

std::byte* View::address(uint64_t index) const {
  auto rest = static_cast<uint32_t>(index);
  std::byte* result = data_;
  for (size_t i = 0; i + 1 < runs_.size(); ++i) {
    result += rest % runs_[i].size * runs_[i].byte_stride;
    rest /= runs_[i].size;
  }
  return result + rest * runs_.back().byte_stride;
}

Bits View::operator[](uint64_t index) const {
  const std::byte* at = address(index);
  switch (element_bytes_) {
    case 1:
      return load<uint8_t>(at);
    case 2:
      return load<uint16_t>(at);
    case 4:
      return load<uint32_t>(at);
    default:
      return load<uint64_t>(at);
  }
}

void View::set(uint64_t index, Bits bits) const {
  std::byte* at = address(index);
  switch (element_bytes_) {
    case 1:
      return store<uint8_t>(at, bits);
    case 2:
      return store<uint16_t>(at, bits);
    case 4:
      return store<uint32_t>(at, bits);
    default:
      return store<uint64_t>(at, bits);
  }
}

std::vector<float> View::floats(uint64_t first, uint64_t length) const {
  std::vector<float> values(length);
  for (uint64_t i = 0; i < length; ++i) values[i] = static_cast<float>(real(first + i));
  return values;
}

}  // namespace standin
