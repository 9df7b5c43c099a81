// Device memory: ranges handed out from a few committed buffers (rules 52 to 54, and 70).
#pragma once

#include <memory>
#include <vector>

#include "backends/directml/context.h"

namespace dmlx::directml {

// Suits every kind of binding (rule 22).
inline constexpr int64_t kAlignment = DML_TEMPORARY_BUFFER_ALIGNMENT;

// Empty, or a range that returns to its heap with its last copy.
class Allocation {
 public:
  Allocation() = default;

  int64_t offset() const { return offset_; }
  int64_t bytes() const { return bytes_; }
  ID3D12Resource* resource() const;
  D3D12_HEAP_TYPE heap_type() const;
  [[nodiscard]] Allocation part(int64_t offset, int64_t bytes) const;

  // Not for the default heap. A null `source` writes zeros.
  void write(const std::byte* source) const;
  void read(std::byte* destination) const;

 private:
  friend class Heap;
  struct Block;
  struct Lease;

  std::byte* map(const D3D12_RANGE& read) const;
  D3D12_RANGE range() const;

  std::shared_ptr<Lease> lease_;
  int64_t offset_ = 0;
  int64_t bytes_ = 0;
};

// Ranges of two heaps never share a resource. A buffer is freed with its last range.
class Heap {
 public:
  Heap(Context& context, D3D12_HEAP_TYPE type) : context_(context), type_(type) {}

  Allocation allocate(int64_t bytes);

 private:
  std::shared_ptr<Allocation::Block> create_block(int64_t bytes);

  Context& context_;
  D3D12_HEAP_TYPE type_;
  std::vector<std::weak_ptr<Allocation::Block>> blocks_;
};

}  // namespace dmlx::directml
