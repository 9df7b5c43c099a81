#include "api/device.h"

#include "api/queue.h"
#include "entry/entry.h"

namespace standin {
namespace {

void check_list_type(D3D12_COMMAND_LIST_TYPE type) {
  require(type == D3D12_COMMAND_LIST_TYPE_COMPUTE, 6, "the type is not COMPUTE");
}

template <class Data>
Data& feature_data(void* data, UINT size) {
  require(data != nullptr && size == sizeof(Data), kReference, "the data has the wrong size");
  return *static_cast<Data*>(data);
}

// A device is a singleton for its adapter, for as long as it or a child of it has a reference
// (rule 97).
std::shared_ptr<Device> existing_device(const AdapterModel& model) {
  for (const auto& [pointer, object] : state().objects) {
    auto* device = dynamic_cast<Device*>(&object->root());
    if (device != nullptr && &device->model == &model) {
      return device->shared_as<Device>();
    }
  }
  return nullptr;
}

class Debug : public Object<ID3D12Debug> {
 public:
  Debug() : Object(nullptr) {}

  // Switching the layer on removes every device that exists by then (rule 98).
  void EnableDebugLayer() override {
    const Lock lock(state().mutex);
    static bool enabled = false;
    if (std::exchange(enabled, true)) return;
    for (const auto& [pointer, object] : state().objects) {
      if (dynamic_cast<Device*>(&object->root())) object->remove_device(DXGI_ERROR_DEVICE_RESET);
    }
  }
};

}  // namespace

UINT Device::GetDescriptorHandleIncrementSize(D3D12_DESCRIPTOR_HEAP_TYPE /*type*/) {
  return DescriptorHeap::kIncrement;
}

HRESULT Device::CheckFeatureSupport(D3D12_FEATURE feature, void* data, UINT size) {
  return fallible("CheckFeatureSupport", [&] {
    switch (feature) {
      case D3D12_FEATURE_ARCHITECTURE:
        feature_data<D3D12_FEATURE_DATA_ARCHITECTURE>(data, size) = {0, FALSE, model.unified_memory,
                                                                     model.unified_memory};
        return S_OK;
      case D3D12_FEATURE_D3D12_OPTIONS1:
        feature_data<D3D12_FEATURE_DATA_D3D12_OPTIONS1>(data, size) = {TRUE, 32,   32,
                                                                       1024, TRUE, TRUE};
        return S_OK;
      case D3D12_FEATURE_D3D12_OPTIONS19:
        // The older adapters stand for a Windows that does not know this query.
        if (model.level == DML_FEATURE_LEVEL_5_0) return E_INVALIDARG;
        feature_data<D3D12_FEATURE_DATA_D3D12_OPTIONS19>(data, size) = {};
        return S_OK;
      default:
        fail(kReference, "the stand-in lacks feature ", feature);
    }
  });
}

HRESULT Device::CreateCommandQueue(const D3D12_COMMAND_QUEUE_DESC* desc, REFIID iid, void** queue) {
  return fallible("CreateCommandQueue", [&] {
    check_list_type(desc->Type);
    return create<Queue>(iid, queue, this, *desc);
  });
}

HRESULT Device::CreateCommandAllocator(D3D12_COMMAND_LIST_TYPE type, REFIID iid, void** allocator) {
  return fallible("CreateCommandAllocator", [&] {
    check_list_type(type);
    return create<CommandAllocator>(iid, allocator, this, type);
  });
}

HRESULT Device::CreateCommandList(UINT /*nodes*/, D3D12_COMMAND_LIST_TYPE type,
                                  ID3D12CommandAllocator* allocator,
                                  ID3D12PipelineState* /*initial*/, REFIID iid, void** list) {
  return fallible("CreateCommandList",
                  [&] { return create<CommandList>(iid, list, this, type, allocator); });
}

HRESULT Device::CreateFence(UINT64 value, D3D12_FENCE_FLAGS /*flags*/, REFIID iid, void** fence) {
  return fallible("CreateFence", [&] { return create<Fence>(iid, fence, this, value); });
}

HRESULT Device::CreateDescriptorHeap(const D3D12_DESCRIPTOR_HEAP_DESC* desc, REFIID iid,
                                     void** heap) {
  return fallible("CreateDescriptorHeap",
                  [&] { return create<DescriptorHeap>(iid, heap, this, *desc); });
}

void Device::check_heap(const D3D12_HEAP_PROPERTIES& heap) const {
  const bool custom = heap.Type == D3D12_HEAP_TYPE_CUSTOM;
  require(heap.Type >= D3D12_HEAP_TYPE_DEFAULT && heap.Type <= D3D12_HEAP_TYPE_CUSTOM &&
              custom == (heap.CPUPageProperty != D3D12_CPU_PAGE_PROPERTY_UNKNOWN) &&
              custom == (heap.MemoryPoolPreference != D3D12_MEMORY_POOL_UNKNOWN),
          kReference, "a CUSTOM heap names its pages and pool, and no other does");
  require(!custom || (model.unified_memory && model.kind != AdapterKind::Npu &&
                      heap.MemoryPoolPreference == D3D12_MEMORY_POOL_L0),
          54, "this adapter does not offer the CUSTOM heap");
}

HRESULT Device::CreateCommittedResource(const D3D12_HEAP_PROPERTIES* heap,
                                        D3D12_HEAP_FLAGS /*flags*/, const D3D12_RESOURCE_DESC* desc,
                                        D3D12_RESOURCE_STATES initial,
                                        const D3D12_CLEAR_VALUE* clear, REFIID iid,
                                        void** resource) {
  return fallible("CreateCommittedResource", [&] {
    check_heap(*heap);
    require(clear == nullptr, kReference, "a buffer takes no clear value");
    return create<Resource>(iid, resource, this, *heap, *desc, initial);
  });
}

HRESULT create_device(IUnknown* adapter, D3D_FEATURE_LEVEL minimum, REFIID iid, void** device) {
  return fallible_call("D3D12CreateDevice", nullptr, [&] {
    const AdapterModel& model = object_at<Adapter>(adapter)->model;
    // The NPU has the lowest level of all, so that both steps of rule 6 are needed.
    const D3D_FEATURE_LEVEL level =
        model.kind == AdapterKind::Npu ? D3D_FEATURE_LEVEL_1_0_GENERIC : D3D_FEATURE_LEVEL_11_0;
    if (minimum > level) return DXGI_ERROR_UNSUPPORTED;
    const auto existing = existing_device(model);
    if (!existing) return create<Device>(iid, device, model);
    return FAILED(existing->removal) ? DXGI_ERROR_DEVICE_REMOVED : existing->hand_out(iid, device);
  });
}

HRESULT get_debug_interface(REFIID iid, void** debug) {
  return fallible_call("D3D12GetDebugInterface", nullptr, [&] {
    return state().has_debug_layers ? create<Debug>(iid, debug) : DXGI_ERROR_SDK_COMPONENT_MISSING;
  });
}

}  // namespace standin
