// The Direct3D 12 device.
#pragma once

#include "api/adapter.h"

namespace standin {

class Device : public Object<ID3D12Device> {
 public:
  explicit Device(const AdapterModel& model) : Object(nullptr), model(model) {}

  HRESULT GetDeviceRemovedReason() override { return removed_reason(); }
  UINT GetDescriptorHandleIncrementSize(D3D12_DESCRIPTOR_HEAP_TYPE type) override;
  HRESULT CheckFeatureSupport(D3D12_FEATURE feature, void* data, UINT size) override;

  HRESULT CreateCommandQueue(const D3D12_COMMAND_QUEUE_DESC* desc, REFIID iid,
                             void** queue) override;
  HRESULT CreateCommandAllocator(D3D12_COMMAND_LIST_TYPE type, REFIID iid,
                                 void** allocator) override;
  HRESULT CreateCommandList(UINT nodes, D3D12_COMMAND_LIST_TYPE type,
                            ID3D12CommandAllocator* allocator, ID3D12PipelineState* initial,
                            REFIID iid, void** list) override;
  HRESULT CreateFence(UINT64 value, D3D12_FENCE_FLAGS flags, REFIID iid, void** fence) override;
  HRESULT CreateDescriptorHeap(const D3D12_DESCRIPTOR_HEAP_DESC* desc, REFIID iid,
                               void** heap) override;
  HRESULT CreateCommittedResource(const D3D12_HEAP_PROPERTIES* heap, D3D12_HEAP_FLAGS flags,
                                  const D3D12_RESOURCE_DESC* desc, D3D12_RESOURCE_STATES initial,
                                  const D3D12_CLEAR_VALUE* clear, REFIID iid,
                                  void** resource) override;

  const AdapterModel& model;

 private:
  void check_heap(const D3D12_HEAP_PROPERTIES& heap) const;
};

}  // namespace standin
