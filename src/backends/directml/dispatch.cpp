#include "backends/directml/dispatch.h"

#include <algorithm>

namespace dmlx::directml {
namespace {

// DirectML's descriptions of some allocations, with the arrays that they point into.
class Bindings {
 public:
  explicit Bindings(std::span<const Allocation> allocations) : buffers_(allocations.size()) {
    for (size_t i = 0; i < allocations.size(); ++i) {
      const Allocation& allocation = allocations[i];
      if (allocation.bytes() == 0) {
        slots_.push_back({DML_BINDING_TYPE_NONE, nullptr});
        continue;
      }
      buffers_[i] = {allocation.resource(), static_cast<UINT64>(allocation.offset()),
                     static_cast<UINT64>(allocation.bytes())};
      slots_.push_back({DML_BINDING_TYPE_BUFFER, &buffers_[i]});
    }
  }

  UINT count() const { return static_cast<UINT>(slots_.size()); }
  const DML_BINDING_DESC* slots() const { return slots_.data(); }
  DML_BUFFER_ARRAY_BINDING as_array() const { return {count(), buffers_.data()}; }

 private:
  std::vector<DML_BUFFER_BINDING> buffers_;
  std::vector<DML_BINDING_DESC> slots_;
};

DML_BINDING_TABLE_DESC table_description(const Dispatch& dispatch, UINT descriptor_count) {
  DML_BINDING_TABLE_DESC table = {dispatch.work.get(), {}, {}, descriptor_count};
#ifdef __MINGW32__
  dispatch.descriptors->GetCPUDescriptorHandleForHeapStart(&table.CPUDescriptorHandle);
  dispatch.descriptors->GetGPUDescriptorHandleForHeapStart(&table.GPUDescriptorHandle);
#else
  table.CPUDescriptorHandle = dispatch.descriptors->GetCPUDescriptorHandleForHeapStart();
  table.GPUDescriptorHandle = dispatch.descriptors->GetGPUDescriptorHandleForHeapStart();
#endif
  return table;
}

// Binds all but the inputs, which graphs and initializers take in different forms.
DispatchPtr start_binding(Context& context, Ref<IDMLDispatchable> work, Arguments arguments,
                          double cost) {
  Dispatch dispatch = {std::move(work), {}, {}, std::move(arguments), cost};
  const UINT count = std::max(dispatch.work->GetBindingProperties().RequiredDescriptorCount, 1U);
  const D3D12_DESCRIPTOR_HEAP_DESC heap = {D3D12_DESCRIPTOR_HEAP_TYPE_CBV_SRV_UAV, count,
                                           D3D12_DESCRIPTOR_HEAP_FLAG_SHADER_VISIBLE, 0};
  dispatch.descriptors = context.create<ID3D12DescriptorHeap>(
      "ID3D12Device::CreateDescriptorHeap",
      [&](REFIID id, void** out) { return context.d3d12()->CreateDescriptorHeap(&heap, id, out); });
  const DML_BINDING_TABLE_DESC table = table_description(dispatch, count);
  dispatch.table = context.create<IDMLBindingTable>(
      "IDMLDevice::CreateBindingTable", [&](REFIID id, void** out) {
        return context.directml()->CreateBindingTable(&table, id, out);
      });

  const Arguments& bound = dispatch.arguments;
  const Bindings outputs(bound.outputs);
  dispatch.table->BindOutputs(outputs.count(), outputs.slots());
  if (bound.temporary.bytes() > 0) {
    dispatch.table->BindTemporaryResource(Bindings({&bound.temporary, 1}).slots());
  }
  if (bound.persistent.bytes() > 0) {
    dispatch.table->BindPersistentResource(Bindings({&bound.persistent, 1}).slots());
  }
  return std::make_shared<const Dispatch>(std::move(dispatch));
}

}  // namespace

DispatchPtr bind_graph(Context& context, const Ref<IDMLCompiledOperator>& graph,
                       Arguments arguments, double cost) {
  const auto lock = context.lock();
  DispatchPtr dispatch = start_binding(context, {graph.reference}, std::move(arguments), cost);
  const Bindings inputs(dispatch->arguments.inputs);
  dispatch->table->BindInputs(inputs.count(), inputs.slots());
  context.check_not_removed("binding a graph");
  return dispatch;
}

DispatchPtr bind_initializer(Context& context, const Ref<IDMLOperatorInitializer>& initializer,
                             Arguments arguments) {
  const auto lock = context.lock();
  DispatchPtr dispatch =
      start_binding(context, {initializer.reference}, std::move(arguments), /*cost=*/0);
  const Bindings inputs(dispatch->arguments.inputs);
  const DML_BUFFER_ARRAY_BINDING array = inputs.as_array();
  const DML_BINDING_DESC slot = {DML_BINDING_TYPE_BUFFER_ARRAY, &array};
  dispatch->table->BindInputs(1, &slot);
  context.check_not_removed("binding an initializer");
  return dispatch;
}

}  // namespace dmlx::directml
