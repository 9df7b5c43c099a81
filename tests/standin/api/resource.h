// Buffers and descriptor heaps.
#pragma once

#include <optional>

#include "api/memory.h"
#include "api/object.h"

namespace standin {

class Resource : public Object<ID3D12Resource> {
 public:
  Resource(Tracked* device, const D3D12_HEAP_PROPERTIES& heap, const D3D12_RESOURCE_DESC& desc,
           D3D12_RESOURCE_STATES initial_state);

  HRESULT Map(UINT subresource, const D3D12_RANGE* read, void** data) override;
  void Unmap(UINT subresource, const D3D12_RANGE* written) override;

  std::byte* data() const { return memory_->data(); }
  bool mappable() const;
  bool allows_unordered_access() const;
  // The one state of an UPLOAD or READBACK buffer.
  std::optional<D3D12_RESOURCE_STATES> fixed_state() const;

  const D3D12_HEAP_PROPERTIES heap;
  const D3D12_RESOURCE_DESC desc;

 private:
  void on_last_release() override { memory_.reset(); }

  std::optional<Memory> memory_;
  int maps_ = 0;
};

// Bytes of a buffer. Without a resource, nothing is bound.
struct Range {
  Range() = default;
  Range(std::shared_ptr<Resource> buffer, uint64_t first, uint64_t length, int rule);

  explicit operator bool() const { return resource != nullptr; }
  std::byte* data() const { return resource->data() + offset; }
  bool overlaps(const Range& other) const;

  std::shared_ptr<Resource> resource;
  uint64_t offset = 0;
  uint64_t bytes = 0;
};

// What was last written to a descriptor.
struct DescriptorContents {
  virtual ~DescriptorContents() = default;
};

class DescriptorHeap : public Object<ID3D12DescriptorHeap> {
 public:
  static constexpr UINT kIncrement = 48;

  DescriptorHeap(Tracked* device, const D3D12_DESCRIPTOR_HEAP_DESC& desc);

  D3D12_CPU_DESCRIPTOR_HANDLE GetCPUDescriptorHandleForHeapStart() override;
  D3D12_GPU_DESCRIPTOR_HANDLE GetGPUDescriptorHandleForHeapStart() override;

  bool shader_visible() const;

  const D3D12_DESCRIPTOR_HEAP_DESC desc;
  std::vector<std::shared_ptr<const DescriptorContents>> contents;

 private:
  void on_last_release() override { contents.clear(); }

  uint64_t first_handle_;
};

// A descriptor, found from either of its handles.
struct Descriptor {
  Descriptor(D3D12_CPU_DESCRIPTOR_HANDLE handle, Tracked& user);
  Descriptor(D3D12_GPU_DESCRIPTOR_HANDLE handle, Tracked& user);
  bool operator==(const Descriptor&) const = default;

  std::shared_ptr<const DescriptorContents>& contents(size_t after = 0) const {
    return heap->contents[index + after];
  }

  std::shared_ptr<DescriptorHeap> heap;
  size_t index;
};

}  // namespace standin
