#include "api/resource.h"

namespace standin {
namespace {

void check_buffer(const D3D12_RESOURCE_DESC& desc) {
  require(desc.Dimension == D3D12_RESOURCE_DIMENSION_BUFFER && desc.Width > 0 && desc.Height == 1 &&
              desc.DepthOrArraySize == 1 && desc.MipLevels == 1 &&
              desc.Format == DXGI_FORMAT_UNKNOWN && desc.SampleDesc.Count == 1 &&
              desc.SampleDesc.Quality == 0 && desc.Layout == D3D12_TEXTURE_LAYOUT_ROW_MAJOR &&
              (desc.Alignment == 0 || desc.Alignment == D3D12_DEFAULT_RESOURCE_PLACEMENT_ALIGNMENT),
          kReference, "the description is not that of a buffer with some bytes");
  require(desc.Width <= (uint64_t{1} << 32) - D3D12_DEFAULT_RESOURCE_PLACEMENT_ALIGNMENT, 70,
          desc.Width, " bytes round up to 4 GiB or more");
}

// A heap's CPU and GPU handles differ in the top bit.
constexpr uint64_t kGpuHandle = uint64_t{1} << 63;

std::pair<std::shared_ptr<DescriptorHeap>, size_t> find_descriptor(uint64_t handle, Tracked& user) {
  for (const auto& [pointer, object] : state().objects) {
    auto* heap = dynamic_cast<DescriptorHeap*>(object);
    if (heap == nullptr || &heap->root() != &user.root()) continue;
    const uint64_t offset = handle - heap->GetCPUDescriptorHandleForHeapStart().ptr;
    const uint64_t index = offset / DescriptorHeap::kIncrement;
    if (offset % DescriptorHeap::kIncrement == 0 && index < heap->contents.size()) {
      return {heap->shared_as<DescriptorHeap>(), index};
    }
  }
  fail(42, "a descriptor handle lies in none of the device's heaps");
}

}  // namespace

Resource::Resource(Tracked* device, const D3D12_HEAP_PROPERTIES& heap,
                   const D3D12_RESOURCE_DESC& desc, D3D12_RESOURCE_STATES initial_state)
    : Object(device), heap(heap), desc(desc) {
  check_buffer(desc);
  if (fixed_state()) {
    require(initial_state == *fixed_state(), 53, "the buffer starts in the wrong state");
    require(!allows_unordered_access(), 53, "an UPLOAD or READBACK buffer has the UAV flag");
  }
  memory_.emplace(desc.Width);
}

bool Resource::mappable() const {
  return fixed_state() || heap.CPUPageProperty == D3D12_CPU_PAGE_PROPERTY_WRITE_COMBINE ||
         heap.CPUPageProperty == D3D12_CPU_PAGE_PROPERTY_WRITE_BACK;
}

bool Resource::allows_unordered_access() const {
  return (desc.Flags & D3D12_RESOURCE_FLAG_ALLOW_UNORDERED_ACCESS) != 0;
}

std::optional<D3D12_RESOURCE_STATES> Resource::fixed_state() const {
  if (heap.Type == D3D12_HEAP_TYPE_UPLOAD) return D3D12_RESOURCE_STATE_GENERIC_READ;
  if (heap.Type == D3D12_HEAP_TYPE_READBACK) return D3D12_RESOURCE_STATE_COPY_DEST;
  return std::nullopt;
}

HRESULT Resource::Map(UINT subresource, const D3D12_RANGE* read, void** data) {
  return fallible("Map", [&] {
    require(mappable(), 53, "the buffer's heap cannot be mapped");
    require(subresource == 0 && (read == nullptr || read->End <= desc.Width), kReference,
            "the range is outside the buffer");
    require(fixed_state() || pending_uses == 0, 54, "submitted work still uses the buffer");
    ++maps_;
    if (data != nullptr) *data = memory_->data();
    return S_OK;
  });
}

void Resource::Unmap(UINT subresource, const D3D12_RANGE* written) {
  checked("Unmap", [&] {
    require(maps_-- > 0, kReference, "the buffer is not mapped");
    require(subresource == 0 && (written == nullptr || written->End <= desc.Width), kReference,
            "the range is outside the buffer");
    if (fixed_state()) return;
    const D3D12_RANGE range = written != nullptr ? *written : D3D12_RANGE{0, desc.Width};
    state().counters.uploaded_bytes += static_cast<int64_t>(range.End - range.Begin);
  });
}

Range::Range(std::shared_ptr<Resource> buffer, uint64_t first, uint64_t length, int rule)
    : resource(std::move(buffer)), offset(first), bytes(length) {
  const uint64_t width = resource->desc.Width;
  require(offset <= width && bytes <= width - offset, rule, bytes, " bytes from ", offset,
          " lie outside a buffer of ", width);
}

bool Range::overlaps(const Range& other) const {
  return resource && resource == other.resource && offset < other.offset + other.bytes &&
         other.offset < offset + bytes;
}

DescriptorHeap::DescriptorHeap(Tracked* device, const D3D12_DESCRIPTOR_HEAP_DESC& desc)
    : Object(device), desc(desc) {
  require(desc.Type == D3D12_DESCRIPTOR_HEAP_TYPE_CBV_SRV_UAV, 42, "the heap is not CBV_SRV_UAV");
  require(desc.NumDescriptors > 0, 42, "the heap has no descriptor");
  require(desc.NumDescriptors <= D3D12_MAX_SHADER_VISIBLE_DESCRIPTOR_HEAP_SIZE_TIER_1, kReference,
          desc.NumDescriptors, " descriptors are more than every device offers");
  contents.resize(desc.NumDescriptors);
  // Handles are never reused, so that a stale one is noticed.
  static uint64_t heaps = 0;
  first_handle_ = ++heaps << 32;
}

bool DescriptorHeap::shader_visible() const {
  return (desc.Flags & D3D12_DESCRIPTOR_HEAP_FLAG_SHADER_VISIBLE) != 0;
}

D3D12_CPU_DESCRIPTOR_HANDLE DescriptorHeap::GetCPUDescriptorHandleForHeapStart() {
  return {first_handle_};
}

D3D12_GPU_DESCRIPTOR_HANDLE DescriptorHeap::GetGPUDescriptorHandleForHeapStart() {
  return {shader_visible() ? first_handle_ | kGpuHandle : 0};
}

Descriptor::Descriptor(D3D12_CPU_DESCRIPTOR_HANDLE handle, Tracked& user) {
  std::tie(heap, index) = find_descriptor(handle.ptr, user);
}

Descriptor::Descriptor(D3D12_GPU_DESCRIPTOR_HANDLE handle, Tracked& user) {
  std::tie(heap, index) = find_descriptor(handle.ptr ^ kGpuHandle, user);
}

}  // namespace standin
