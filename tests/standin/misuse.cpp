// Applies the graph x + x + w twice through the stand-in, making the mistake named on the command
// line. Prints the result, or exits with the breaches as soon as there is one.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "api/object.h"

extern "C" const char* standin_take_breaches();

namespace {

constexpr UINT kCount = 3;
constexpr UINT64 kBytes = kCount * sizeof(float);
constexpr UINT64 kBufferBytes = 4096;
// Where the tensors lie in their buffer.
constexpr UINT64 kX = 0, kWeights = 256, kFirstSum = 512, kSecondSum = 768;

std::string_view mistake;

bool making(std::string_view name) { return mistake == name; }

void check(HRESULT code = S_OK) {
  const std::string breaches = standin_take_breaches();
  if (SUCCEEDED(code) && breaches.empty()) return;
  std::printf("%s", breaches.c_str());
  std::exit(1);
}

// Calls a method whose last two parameters are an IID and a place for the new object.
template <class Interface, class Owner, class Method, class... Arguments>
Interface* make(Owner* owner, Method method, Arguments... arguments) {
  void* object = nullptr;
  check((owner->*method)(arguments..., standin::Stub<Interface>::kIids[0], &object));
  return static_cast<Interface*>(object);
}

// At feature level 5_0.
ID3D12Device* open_gpu(bool unified) {
  void* factory = nullptr;
  check(DXCoreCreateAdapterFactory(IID_IDXCoreAdapterFactory, &factory));
  void* list = nullptr;
  check(static_cast<IDXCoreAdapterFactory*>(factory)->CreateAdapterList(
      1, &DXCORE_ADAPTER_ATTRIBUTE_D3D12_GRAPHICS, IID_IDXCoreAdapterList, &list));
  const auto preference = DXCoreAdapterPreference::HighPerformance;
  check(static_cast<IDXCoreAdapterList*>(list)->Sort(1, &preference));
  void* adapter = nullptr;
  check(static_cast<IDXCoreAdapterList*>(list)->GetAdapter(unified ? 3 : 1, IID_IDXCoreAdapter,
                                                           &adapter));
  void* device = nullptr;
  check(D3D12CreateDevice(static_cast<IUnknown*>(adapter), D3D_FEATURE_LEVEL_11_0, IID_ID3D12Device,
                          &device));
  return static_cast<ID3D12Device*>(device);
}

IDMLDevice1* open_directml(ID3D12Device* parent) {
  void* device = nullptr;
  check(DMLCreateDevice1(parent, DML_CREATE_DEVICE_FLAG_NONE, DML_FEATURE_LEVEL_1_0,
                         standin::Stub<IDMLDevice1>::kIids[0], &device));
  return static_cast<IDMLDevice1*>(device);
}

struct Client {
  ID3D12Resource* buffer(D3D12_HEAP_TYPE type, D3D12_RESOURCE_STATES state, UINT64 bytes) {
    D3D12_HEAP_PROPERTIES properties{};
    properties.Type = type;
    if (type == D3D12_HEAP_TYPE_CUSTOM) {
      properties.CPUPageProperty = D3D12_CPU_PAGE_PROPERTY_WRITE_BACK;
      properties.MemoryPoolPreference = D3D12_MEMORY_POOL_L0;
    }
    const bool unordered = state == D3D12_RESOURCE_STATE_COMMON && !making("no-uav-flag");
    const D3D12_RESOURCE_DESC desc{
        D3D12_RESOURCE_DIMENSION_BUFFER,
        0,
        bytes,
        1,
        1,
        1,
        DXGI_FORMAT_UNKNOWN,
        {1, 0},
        D3D12_TEXTURE_LAYOUT_ROW_MAJOR,
        unordered ? D3D12_RESOURCE_FLAG_ALLOW_UNORDERED_ACCESS : D3D12_RESOURCE_FLAG_NONE};
    return make<ID3D12Resource>(device, &ID3D12Device::CreateCommittedResource, &properties,
                                D3D12_HEAP_FLAG_NONE, &desc, state, nullptr);
  }

  ID3D12Resource* device_buffer(UINT64 bytes, bool custom = false) {
    return buffer(custom ? D3D12_HEAP_TYPE_CUSTOM : D3D12_HEAP_TYPE_DEFAULT,
                  D3D12_RESOURCE_STATE_COMMON, bytes);
  }

  // Adds a tensor to another, which DirectML may own.
  IDMLOperator* addition(DML_TENSOR_FLAGS second_flags) {
    const UINT sizes[] = {making("empty-tensor") ? 0 : kCount};
    const UINT one[] = {1};
    const UINT repeat[] = {0};
    const DML_BUFFER_TENSOR_DESC plain{making("float64") ? DML_TENSOR_DATA_TYPE_FLOAT64
                                       : making("int8")  ? DML_TENSOR_DATA_TYPE_INT8
                                                         : DML_TENSOR_DATA_TYPE_FLOAT32,
                                       DML_TENSOR_FLAG_NONE,
                                       1,
                                       sizes,
                                       nullptr,
                                       making("float64") ? 2 * kBytes : kBytes,
                                       0};
    DML_BUFFER_TENSOR_DESC buffers[] = {plain, plain, plain};
    buffers[1].Flags = second_flags;
    if (making("small-total-size")) buffers[0].TotalTensorSizeInBytes -= 4;
    if (making("unequal-edge")) buffers[2].TotalTensorSizeInBytes += 4;
    if (making("implicit-broadcast")) buffers[1].Sizes = one;
    if (making("overlapping-output-strides")) buffers[2].Strides = repeat;
    const DML_TENSOR_DESC a{DML_TENSOR_TYPE_BUFFER, &buffers[0]};
    const DML_TENSOR_DESC b{DML_TENSOR_TYPE_BUFFER, &buffers[1]};
    const DML_TENSOR_DESC sum{DML_TENSOR_TYPE_BUFFER, &buffers[2]};
    const DML_ACTIVATION_GELU_OPERATOR_DESC no_tensors{};
    const DML_OPERATOR_DESC gelu{DML_OPERATOR_ACTIVATION_GELU, &no_tensors};
    const DML_ELEMENT_WISE_ADD1_OPERATOR_DESC add{&a, &b, &sum, &gelu};
    const DML_OPERATOR_DESC desc{
        making("operator-too-new") ? DML_OPERATOR_ELEMENT_WISE_ADD1 : DML_OPERATOR_ELEMENT_WISE_ADD,
        &add};
    return make<IDMLOperator>(dml, &IDMLDevice::CreateOperator, &desc);
  }

  IDMLCompiledOperator* compile() {
    const DML_OPERATOR_GRAPH_NODE_DESC twice{addition(DML_TENSOR_FLAG_NONE), nullptr};
    const DML_OPERATOR_GRAPH_NODE_DESC plus{addition(DML_TENSOR_FLAG_OWNED_BY_DML), nullptr};
    const DML_GRAPH_NODE_DESC nodes[] = {{DML_GRAPH_NODE_TYPE_OPERATOR, &twice},
                                         {DML_GRAPH_NODE_TYPE_OPERATOR, &plus}};
    const DML_INPUT_GRAPH_EDGE_DESC in[] = {
        {0, 0, 0, nullptr}, {0, 0, 1, nullptr}, {making("half-owned") ? 0U : 1U, 1, 1, nullptr}};
    const DML_GRAPH_EDGE_DESC inputs[] = {{DML_GRAPH_EDGE_TYPE_INPUT, &in[0]},
                                          {DML_GRAPH_EDGE_TYPE_INPUT, &in[1]},
                                          {DML_GRAPH_EDGE_TYPE_INPUT, &in[2]}};
    const DML_INTERMEDIATE_GRAPH_EDGE_DESC between{0, 0, 1, 0, nullptr};
    const DML_GRAPH_EDGE_DESC intermediate{DML_GRAPH_EDGE_TYPE_INTERMEDIATE, &between};
    const DML_OUTPUT_GRAPH_EDGE_DESC out{1, 0, 0, nullptr};
    const DML_GRAPH_EDGE_DESC output{DML_GRAPH_EDGE_TYPE_OUTPUT, &out};
    const DML_GRAPH_DESC desc{2,      1, 2,       nodes, making("missing-edge") ? 2U : 3U,
                              inputs, 1, &output, 1,     &intermediate};
    return make<IDMLCompiledOperator>(dml, &IDMLDevice1::CompileGraph, &desc,
                                      DML_EXECUTION_FLAG_NONE);
  }

  IDMLBindingTable* table_for(IDMLDispatchable* dispatchable) {
    const UINT count = dispatchable->GetBindingProperties().RequiredDescriptorCount;
    DML_BINDING_TABLE_DESC desc{dispatchable, heap->GetCPUDescriptorHandleForHeapStart(),
                                heap->GetGPUDescriptorHandleForHeapStart(),
                                making("few-descriptors") ? count - 1 : count};
    desc.CPUDescriptorHandle.ptr += descriptor_bytes;
    desc.GPUDescriptorHandle.ptr += descriptor_bytes;
    if (!making("reused-descriptors")) {
      descriptor_bytes += UINT64{count} * device->GetDescriptorHandleIncrementSize(heap_desc.Type);
    }
    auto* table = make<IDMLBindingTable>(dml, &IDMLDevice::CreateBindingTable, &desc);
    const DML_BUFFER_BINDING range{temporary, 0, kBufferBytes};
    const DML_BINDING_DESC binding{DML_BINDING_TYPE_BUFFER, &range};
    if (!making("no-temporary")) table->BindTemporaryResource(&binding);
    return table;
  }

  void uav_barrier() {
    D3D12_RESOURCE_BARRIER all{};
    all.Type = D3D12_RESOURCE_BARRIER_TYPE_UAV;
    list->ResourceBarrier(1, &all);
  }

  void transition(D3D12_RESOURCE_STATES before, D3D12_RESOURCE_STATES after) {
    D3D12_RESOURCE_BARRIER barrier{};
    barrier.Transition = {tensors, D3D12_RESOURCE_BARRIER_ALL_SUBRESOURCES, before, after};
    list->ResourceBarrier(1, &barrier);
  }

  void record_initialization() {
    auto* initializer =
        make<IDMLOperatorInitializer>(dml, &IDMLDevice::CreateOperatorInitializer, 1, &compiled);
    IDMLBindingTable* table = table_for(initializer);
    const DML_BUFFER_BINDING ranges[] = {
        {}, {making("upload-bound") ? upload : tensors, kWeights, kBytes}};
    const DML_BUFFER_ARRAY_BINDING array{2, ranges};
    const DML_BINDING_DESC inputs{DML_BINDING_TYPE_BUFFER_ARRAY, &array};
    table->BindInputs(1, &inputs);
    const DML_BUFFER_BINDING range{making("persistent-beside-input") ? tensors : persistent, 1024,
                                   1024};
    const DML_BINDING_DESC output{DML_BINDING_TYPE_BUFFER, &range};
    table->BindOutputs(1, &output);
    recorder->RecordDispatch(list, initializer, table);
    table->Release();
    uav_barrier();
  }

  void record_run(UINT64 from, UINT64 to) {
    IDMLBindingTable* table = table_for(compiled);
    const DML_BUFFER_BINDING ranges[] = {
        {tensors, making("misaligned") ? from + 4 : from, making("short-binding") ? 8 : kBytes},
        {tensors, making("in-place") ? from : to, kBytes},
        {persistent, making("moved-persistent") ? 2048U : 1024U, 1024}};
    const DML_BINDING_DESC inputs[] = {
        {DML_BINDING_TYPE_BUFFER, &ranges[0]},
        {making("owned-input-bound") ? DML_BINDING_TYPE_BUFFER : DML_BINDING_TYPE_NONE, ranges}};
    const DML_BINDING_DESC output{DML_BINDING_TYPE_BUFFER, &ranges[1]};
    const DML_BINDING_DESC kept{DML_BINDING_TYPE_BUFFER, &ranges[2]};
    table->BindInputs(making("wrong-input-count") ? 1 : 2, inputs);
    table->BindOutputs(1, &output);
    table->BindPersistentResource(&kept);
    recorder->RecordDispatch(list, compiled, table);
    table->Release();
  }

  void record() {
    if (!making("heap-not-set")) list->SetDescriptorHeaps(1, &heap);
    if (!making("nothing-uploaded")) list->CopyBufferRegion(tensors, 0, upload, 0, kFirstSum);
    if (!making("missing-transition")) {
      transition(making("wrong-before-state") ? D3D12_RESOURCE_STATE_COPY_SOURCE
                                              : D3D12_RESOURCE_STATE_COPY_DEST,
                 D3D12_RESOURCE_STATE_UNORDERED_ACCESS);
    }
    if (!making("not-initialized")) record_initialization();
    if (making("initialized-twice")) record_initialization();
    record_run(kX, kFirstSum);
    if (!making("missing-barrier")) uav_barrier();
    record_run(kFirstSum, kSecondSum);
    transition(D3D12_RESOURCE_STATE_UNORDERED_ACCESS, D3D12_RESOURCE_STATE_COPY_SOURCE);
    list->CopyBufferRegion(readback, 0, tensors, kSecondSum, kBytes);
    if (!making("not-closed")) check(list->Close());
  }

  static float* map(ID3D12Resource* resource) {
    void* data = nullptr;
    check(resource->Map(0, nullptr, &data));
    return static_cast<float*>(data);
  }

  void submit() {
    ID3D12CommandList* const lists[] = {list};
    queue->ExecuteCommandLists(1, lists);
  }

  void run() {
    float* staged = map(making("default-mapped") ? tensors : upload);
    const float x[] = {1, 2, 3};
    const float weights[] = {10, 20, 30};
    std::memcpy(staged, x, kBytes);
    std::memcpy(reinterpret_cast<char*>(staged) + kWeights, weights, kBytes);
    record();
    if (making("released-before-submission")) tensors->Release();
    submit();
    if (making("submitted-twice")) submit();
    if (making("mapped-while-in-use")) map(tensors);
    if (making("buffer-released-early")) upload->Release();
    if (making("operator-released-early")) compiled->Release();
    if (making("heap-released-early")) heap->Release();
    if (making("allocator-reset-early")) check(allocator->Reset());
    if (making("staging-reused-early")) staged[0] = 0;
    check(queue->Signal(fence, 1));
    if (!making("no-wait")) check(fence->SetEventOnCompletion(1, nullptr));
    const float* result = map(readback);
    std::printf("%g %g %g\n", result[0], result[1], result[2]);
  }

  static constexpr auto kType = D3D12_COMMAND_LIST_TYPE_COMPUTE;
  const D3D12_COMMAND_QUEUE_DESC queue_desc{kType, 0, D3D12_COMMAND_QUEUE_FLAG_NONE, 0};
  const D3D12_DESCRIPTOR_HEAP_DESC heap_desc{D3D12_DESCRIPTOR_HEAP_TYPE_CBV_SRV_UAV, 64,
                                             D3D12_DESCRIPTOR_HEAP_FLAG_SHADER_VISIBLE, 0};
  UINT64 descriptor_bytes = 0;
  ID3D12Device* device = open_gpu(making("mapped-while-in-use"));
  IDMLDevice1* dml = open_directml(device);
  ID3D12CommandQueue* queue =
      make<ID3D12CommandQueue>(device, &ID3D12Device::CreateCommandQueue, &queue_desc);
  ID3D12Fence* fence =
      make<ID3D12Fence>(device, &ID3D12Device::CreateFence, 0, D3D12_FENCE_FLAG_NONE);
  ID3D12CommandAllocator* allocator =
      make<ID3D12CommandAllocator>(device, &ID3D12Device::CreateCommandAllocator, kType);
  ID3D12GraphicsCommandList* list = make<ID3D12GraphicsCommandList>(
      device, &ID3D12Device::CreateCommandList, 0, kType, allocator, nullptr);
  ID3D12DescriptorHeap* heap =
      make<ID3D12DescriptorHeap>(device, &ID3D12Device::CreateDescriptorHeap, &heap_desc);
  IDMLCommandRecorder* recorder =
      make<IDMLCommandRecorder>(dml, &IDMLDevice::CreateCommandRecorder);
  ID3D12Resource* upload =
      buffer(D3D12_HEAP_TYPE_UPLOAD, D3D12_RESOURCE_STATE_GENERIC_READ, kBufferBytes);
  ID3D12Resource* readback =
      buffer(D3D12_HEAP_TYPE_READBACK, D3D12_RESOURCE_STATE_COPY_DEST, kBufferBytes);
  // 3.75 GiB, which must cost no memory.
  ID3D12Resource* tensors =
      device_buffer(UINT64{making("4-gib-buffer") ? 16U : 15U} << 28,
                    making("mapped-while-in-use") || making("custom-heap-on-discrete"));
  ID3D12Resource* temporary = device_buffer(kBufferBytes);
  ID3D12Resource* persistent = device_buffer(kBufferBytes);
  IDMLCompiledOperator* compiled = compile();
};

}  // namespace

int main(int count, char** arguments) {
  if (count > 1) mistake = arguments[1];
  Client().run();
}
