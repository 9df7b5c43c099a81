#include "api/command_list.h"

#include <cstring>

namespace standin {

HRESULT CommandAllocator::Reset() {
  return fallible("Reset", [&] {
    require(!recording, 63, "one of the allocator's lists is open");
    require(pending_uses == 0, 63, "one of the allocator's lists is running");
    ++resets;
    return S_OK;
  });
}

CommandList::CommandList(Tracked* device, D3D12_COMMAND_LIST_TYPE type,
                         ID3D12CommandAllocator* allocator)
    : Object(device), type_(type) {
  open(allocator);
}

void CommandList::open(ID3D12CommandAllocator* allocator) {
  const auto owner = object_at<CommandAllocator>(allocator, *this);
  require(owner->type == type_, 62, "the allocator is of another type");
  require(!owner->recording, 62, "the allocator already serves an open list");
  recording_ = std::make_shared<Recording>(Recording{owner, owner->resets, {}});
  heap_.reset();
  owner->recording = open_ = true;
}

void CommandList::stop_recording() {
  if (std::exchange(open_, false)) recording_->allocator->recording = false;
}

HRESULT CommandList::Close() {
  const Lock lock(state().mutex);
  const HRESULT code = fallible("Close", [&] {
    require(open_, 62, "the list is not open");
    return broken_ ? E_INVALIDARG : S_OK;
  });
  stop_recording();
  broken_ = broken_ || FAILED(code);
  return code;
}

HRESULT CommandList::Reset(ID3D12CommandAllocator* allocator, ID3D12PipelineState* /*initial*/) {
  return fallible("Reset", [&] {
    require(!open_, 62, "the list is open");
    require(!broken_, 62, "the list is unusable after a failed Close");
    open(allocator);
    return S_OK;
  });
}

void CommandList::append(Command command) {
  require(open_, 62, "the list is closed");
  recording_->commands.push_back(std::move(command));
}

void CommandList::record(WorkSource source, const DescriptorHeap& heap) {
  require(heap_.lock().get() == &heap, 43, "the descriptors' heap is not set on the list");
  append(std::move(source));
}

void CommandList::SetDescriptorHeaps(UINT count, ID3D12DescriptorHeap* const* heaps) {
  checked("SetDescriptorHeaps", [&] {
    require(open_, 62, "the list is closed");
    require(count == 1, 43, "a list takes one CBV_SRV_UAV heap");
    const auto heap = object_at<DescriptorHeap>(*heaps, *this);
    require(heap->shader_visible(), 42, "the heap is not shader-visible");
    heap_ = heap;
  });
}

Barrier CommandList::read_barrier(const D3D12_RESOURCE_BARRIER& barrier) {
  require(barrier.Flags == D3D12_RESOURCE_BARRIER_FLAG_NONE &&
              barrier.Type != D3D12_RESOURCE_BARRIER_TYPE_ALIASING,
          kReference, "the stand-in lacks split and aliasing barriers");
  if (barrier.Type == D3D12_RESOURCE_BARRIER_TYPE_UAV) {
    ID3D12Resource* resource = barrier.UAV.pResource;
    return {resource != nullptr ? object_at<Resource>(resource, *this) : nullptr, std::nullopt};
  }
  const D3D12_RESOURCE_TRANSITION_BARRIER& change = barrier.Transition;
  const auto resource = object_at<Resource>(change.pResource, *this);
  require(!resource->fixed_state(), 53, "an UPLOAD or READBACK buffer cannot change state");
  require(change.StateBefore != change.StateAfter, 57, "a transition changes nothing");
  for (const auto side : {change.StateBefore, change.StateAfter}) {
    const bool unordered = side == D3D12_RESOURCE_STATE_UNORDERED_ACCESS;
    require(unordered || side == D3D12_RESOURCE_STATE_COMMON ||
                side == D3D12_RESOURCE_STATE_COPY_DEST || side == D3D12_RESOURCE_STATE_COPY_SOURCE,
            57, "state ", side, " is not COMMON, UNORDERED_ACCESS or one copy state");
    require(!unordered || resource->allows_unordered_access(), 40, "the buffer lacks the UAV flag");
  }
  return {resource, change};
}

void CommandList::ResourceBarrier(UINT count, const D3D12_RESOURCE_BARRIER* barriers) {
  checked("ResourceBarrier", [&] {
    for (const auto& barrier : std::span(barriers, count)) append(read_barrier(barrier));
  });
}

void CommandList::CopyBufferRegion(ID3D12Resource* to, UINT64 to_offset, ID3D12Resource* from,
                                   UINT64 from_offset, UINT64 bytes) {
  checked("CopyBufferRegion", [&] {
    const Range target(object_at<Resource>(to, *this), to_offset, bytes, kReference);
    const Range source(object_at<Resource>(from, *this), from_offset, bytes, kReference);
    require(to != from, 57, "a copy needs two distinct buffers");
    const auto run = [=] {
      std::memcpy(target.data(), source.data(), bytes);
      if (source.resource->heap.Type == D3D12_HEAP_TYPE_UPLOAD) {
        state().counters.uploaded_bytes += static_cast<int64_t>(bytes);
      }
    };
    append([=] {
      return Work{"a copy",
                  {{source, D3D12_RESOURCE_STATE_COPY_SOURCE, false},
                   {target, D3D12_RESOURCE_STATE_COPY_DEST, true}},
                  {},
                  run};
    });
  });
}

std::shared_ptr<CommandList::Recording> CommandList::finished_recording() const {
  require(!open_ && !broken_, 62, "the list was not closed, or Close failed");
  require(!recording_->running, 64, "the list's previous run is unfinished");
  require(recording_->allocator_resets == recording_->allocator->resets, 64,
          "the list's allocator was reset after recording");
  return recording_;
}

}  // namespace standin
