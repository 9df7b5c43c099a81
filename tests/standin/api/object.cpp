#include "api/object.h"

#include <algorithm>

namespace standin {

HRESULT fallible_call(const std::string& call, Tracked* object,
                      const std::function<HRESULT()>& body) {
  const Lock lock(state().mutex);
  if (object != nullptr && FAILED(object->removed_reason())) return DXGI_ERROR_DEVICE_REMOVED;
  if (const HRESULT code = planned_result(call); FAILED(code)) {
    if (code == DXGI_ERROR_DEVICE_REMOVED && object != nullptr) {
      object->remove_device(DXGI_ERROR_DRIVER_INTERNAL_ERROR);
    }
    return code;
  }
  try {
    return body();
  } catch (const Breach& breach) {
    report(call, breach);
    return E_INVALIDARG;
  } catch (const std::bad_alloc&) {
    return E_OUTOFMEMORY;
  }
}

Tracked::Tracked(const char* name, IUnknown* unknown, std::span<const GUID> iids, Tracked* parent)
    : interface_name(name),
      parent(parent != nullptr ? parent->shared_from_this() : nullptr),
      unknown_(unknown),
      iids_(iids) {}

HRESULT Tracked::hand_out(REFIID iid, void** result) {
  const bool supported = iid == IID_IUnknown || std::ranges::count(iids_, iid) > 0;
  if (result == nullptr) return supported ? S_FALSE : E_NOINTERFACE;
  *result = supported ? unknown_ : nullptr;
  if (!supported) return E_NOINTERFACE;
  add_reference();
  return S_OK;
}

ULONG Tracked::add_reference() {
  const Lock lock(state().mutex);
  if (references_ == 0) {
    self_ = shared_from_this();
    state().objects[unknown_] = this;
  }
  return ++references_;
}

ULONG Tracked::drop_reference() {
  const Lock lock(state().mutex);
  if (references_ == 0) {
    report(call_name("Release"), {kReference, "there is no reference left"});
    return 0;
  }
  if (--references_ > 0) return references_;
  if (pending_uses > 0 && SUCCEEDED(root().removal)) {
    report(call_name("Release"), {60, "submitted work still needs the object"});
    remove_device(DXGI_ERROR_DEVICE_HUNG);
  }
  const std::shared_ptr<Tracked> last = std::move(self_);
  state().objects.erase(unknown_);
  on_last_release();
  return 0;
}

Tracked& Tracked::root() { return parent ? parent->root() : *this; }

HRESULT Tracked::removed_reason() const {
  const Lock lock(state().mutex);
  return FAILED(removal) || !parent ? removal : parent->removed_reason();
}

void Tracked::remove_device(HRESULT reason) {
  if (SUCCEEDED(root().removal)) root().removal = reason;
}

std::string Tracked::call_name(const char* method) const {
  return std::string(interface_name) + "::" + method;
}

HRESULT Tracked::fallible(const char* method, const std::function<HRESULT()>& body) {
  return fallible_call(call_name(method), this, body);
}

void Tracked::checked(const char* method, const std::function<void()>& body) {
  const Lock lock(state().mutex);
  if (FAILED(removed_reason())) return;
  try {
    body();
  } catch (const Breach& breach) {
    report(call_name(method), breach);
    on_misuse();
  }
}

Tracked& live_object(const IUnknown* pointer) {
  require(pointer != nullptr, kReference, "a required object is null");
  const auto found = state().objects.find(pointer);
  require(found != state().objects.end(), 60, "an object is used after its last release");
  return *found->second;
}

}  // namespace standin
