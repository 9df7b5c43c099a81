// Binding tables, and the recorder that turns one into a dispatch.
#pragma once

#include "api/dispatchable.h"

namespace standin {

class BindingTable : public Object<IDMLBindingTable> {
 public:
  BindingTable(Tracked* device, const DML_BINDING_TABLE_DESC* desc);

  void BindInputs(UINT count, const DML_BINDING_DESC* descs) override;
  void BindOutputs(UINT count, const DML_BINDING_DESC* descs) override;
  void BindTemporaryResource(const DML_BINDING_DESC* desc) override;
  void BindPersistentResource(const DML_BINDING_DESC* desc) override;

  void record(CommandList& list, const Tracked& dispatchable) const;

 private:
  // A dispatchable's descriptors. Each holds the same Bindings, until one is written over.
  struct Target {
    std::shared_ptr<Dispatchable> dispatchable;
    Descriptor first;
    DML_BINDING_PROPERTIES properties;

    void require_unchanged(const std::shared_ptr<const Bindings>& bindings) const;
    Work submit(const std::shared_ptr<const Bindings>& bindings) const;
  };

  void bind(const char* method, const std::function<void(Bindings&)>& change);
  void write_descriptors(const Bindings& bindings);
  void on_misuse() override { parent->removal = DXGI_ERROR_INVALID_CALL; }  // rule 66

  std::optional<Target> target_;
  std::shared_ptr<const Bindings> bindings_;
};

class CommandRecorder : public Object<IDMLCommandRecorder> {
 public:
  using Object::Object;

  void RecordDispatch(ID3D12CommandList* list, IDMLDispatchable* dispatchable,
                      IDMLBindingTable* table) override;

 private:
  void on_misuse() override { parent->removal = DXGI_ERROR_INVALID_CALL; }  // rule 66
};

}  // namespace standin
