#include "api/binding_table.h"

#include <algorithm>

namespace standin {

BindingTable::BindingTable(Tracked* device, const DML_BINDING_TABLE_DESC* desc) : Object(device) {
  if (desc == nullptr) return;
  Tracked& object = live_object(desc->Dispatchable);
  auto dispatchable = std::dynamic_pointer_cast<Dispatchable>(object.shared_from_this());
  require(dispatchable && object.parent == parent, 44, "the dispatchable is not this device's");
  const Descriptor first(desc->CPUDescriptorHandle, *this);
  require(first.heap->shader_visible(), 42, "the heap is not shader-visible");
  require(first == Descriptor(desc->GPUDescriptorHandle, *this), 42,
          "the two handles name different descriptors");
  const DML_BINDING_PROPERTIES properties = dispatchable->GetBindingProperties();
  require(desc->SizeInDescriptors >= properties.RequiredDescriptorCount &&
              first.index + desc->SizeInDescriptors <= first.heap->contents.size(),
          42, "the range must lie in the heap and hold ", properties.RequiredDescriptorCount,
          " descriptors");
  target_ = {std::move(dispatchable), first, properties};
  write_descriptors({});
}

void BindingTable::write_descriptors(const Bindings& bindings) {
  require(!target_->first.heap->released(), 60, "the descriptor heap has been released");
  bindings_ = std::make_shared<Bindings>(bindings);
  for (UINT i = 0; i < target_->properties.RequiredDescriptorCount; ++i) {
    target_->first.contents(i) = bindings_;
  }
}

void BindingTable::bind(const char* method, const std::function<void(Bindings&)>& change) {
  checked(method, [&] {
    require(target_.has_value(), 44, "the table has no dispatchable");
    Bindings changed = *bindings_;
    change(changed);
    write_descriptors(changed);
  });
}

void BindingTable::BindInputs(UINT count, const DML_BINDING_DESC* descs) {
  bind("BindInputs", [&](Bindings& bindings) {
    bindings.inputs = target_->dispatchable->read_inputs({descs, count});
  });
}

void BindingTable::BindOutputs(UINT count, const DML_BINDING_DESC* descs) {
  bind("BindOutputs", [&](Bindings& bindings) {
    bindings.outputs = target_->dispatchable->read_outputs({descs, count});
  });
}

void BindingTable::BindTemporaryResource(const DML_BINDING_DESC* desc) {
  bind("BindTemporaryResource", [&](Bindings& bindings) {
    const uint64_t bytes = target_->properties.TemporaryResourceSize;
    bindings.temporary = bound_scratch(single_buffer(desc), bytes, 46, *this);
  });
}

void BindingTable::BindPersistentResource(const DML_BINDING_DESC* desc) {
  bind("BindPersistentResource", [&](Bindings& bindings) {
    const uint64_t bytes = target_->properties.PersistentResourceSize;
    bindings.persistent = bound_scratch(single_buffer(desc), bytes, 47, *this);
  });
}

void BindingTable::Target::require_unchanged(
    const std::shared_ptr<const Bindings>& bindings) const {
  require(!first.heap->released(), 60, "the descriptor heap has been released");
  for (UINT i = 0; i < properties.RequiredDescriptorCount; ++i) {
    require(first.contents(i) == bindings, 45, "descriptors were written over while still needed");
  }
}

Work BindingTable::Target::submit(const std::shared_ptr<const Bindings>& bindings) const {
  require_unchanged(bindings);
  Work work = dispatchable->submit(*bindings);
  work.needs.insert(work.needs.end(), {dispatchable->object().shared_from_this(), first.heap});
  const Range& temporary = bindings->temporary;
  if (temporary) work.accesses.push_back({temporary, D3D12_RESOURCE_STATE_UNORDERED_ACCESS, true});
  work.run = [target = *this, bindings, run = std::move(work.run)] {
    target.require_unchanged(bindings);
    run();
    // Nothing in the temporary buffer survives. A huge one is spoilt at its start only.
    const Range& used = bindings->temporary;
    if (used) poison(used.data(), std::min<uint64_t>(used.bytes, 16 << 20));
  };
  return work;
}

void BindingTable::record(CommandList& list, const Tracked& dispatchable) const {
  require(target_ && &target_->dispatchable->object() == &dispatchable, 44,
          "the table serves another dispatchable");
  require(bindings_->temporary || target_->properties.TemporaryResourceSize == 0, 46,
          "the temporary buffer is not bound");
  target_->dispatchable->check(*bindings_);
  list.record([target = *target_, bindings = bindings_] { return target.submit(bindings); },
              *target_->first.heap);
}

void CommandRecorder::RecordDispatch(ID3D12CommandList* list, IDMLDispatchable* dispatchable,
                                     IDMLBindingTable* table) {
  checked("RecordDispatch", [&] {
    const auto bindings = object_at<BindingTable>(table);
    require(bindings->parent == parent, 44, "the table belongs to another DirectML device");
    bindings->record(*object_at<CommandList>(list, *this), live_object(dispatchable));
  });
}

}  // namespace standin
