// COM objects that outlive their last reference for as long as recorded work names them, so that
// an early release is reported instead of crashing.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <utility>

#include "api/state.h"

namespace standin {

template <class Result>
Result missing(const char* call) {
  report(call, {kReference, "the stand-in lacks this method"});
  if constexpr (std::is_same_v<Result, HRESULT>) {
    return E_NOTIMPL;
  } else {
    return Result();
  }
}

template <class Interface>
struct Stub;

#include "stubs.h"

// Runs a method's body under the lock, failing it if a test has asked for that or if the device of
// `object` is removed. A Breach is reported and becomes E_INVALIDARG.
HRESULT fallible_call(const std::string& call, Tracked* object,
                      const std::function<HRESULT()>& body);

class Tracked : public std::enable_shared_from_this<Tracked> {
 public:
  virtual ~Tracked() = default;
  Tracked(const Tracked&) = delete;
  Tracked& operator=(const Tracked&) = delete;

  template <class T>
  std::shared_ptr<T> shared_as() {
    return std::static_pointer_cast<T>(shared_from_this());
  }

  // Gives the caller a reference. `result` may be null, to test for the interface only.
  HRESULT hand_out(REFIID iid, void** result);
  bool released() const { return references_ == 0; }

  Tracked& root();                     // the Direct3D device
  HRESULT removed_reason() const;      // this object's or an ancestor's
  void remove_device(HRESULT reason);  // the Direct3D device, and so all of its children

  const char* const interface_name;
  // A child keeps its device in existence.
  const std::shared_ptr<Tracked> parent;
  int pending_uses = 0;  // by submitted work that has not run
  HRESULT removal = S_OK;

 protected:
  Tracked(const char* name, IUnknown* unknown, std::span<const GUID> iids, Tracked* parent);

  ULONG add_reference();
  ULONG drop_reference();
  virtual void on_last_release() {}

  std::string call_name(const char* method) const;
  HRESULT fallible(const char* method, const std::function<HRESULT()>& body);
  // For a method that returns nothing: a Breach is reported, and `on_misuse` follows.
  void checked(const char* method, const std::function<void()>& body);
  virtual void on_misuse() {}

 private:
  IUnknown* const unknown_;
  const std::span<const GUID> iids_;
  ULONG references_ = 0;
  std::shared_ptr<Tracked> self_;  // while there is a reference
};

template <class Interface>
class Object : public Stub<Interface>, public Tracked {
 public:
  explicit Object(Tracked* parent)
      : Tracked(Stub<Interface>::kName, this, Stub<Interface>::kIids, parent) {}

  HRESULT QueryInterface(REFIID iid, void** result) override { return hand_out(iid, result); }
  ULONG AddRef() override { return add_reference(); }
  ULONG Release() override { return drop_reference(); }
};

template <class T, class... Arguments>
HRESULT create(REFIID iid, void** result, Arguments&&... arguments) {
  const HRESULT code =
      std::make_shared<T>(std::forward<Arguments>(arguments)...)->hand_out(iid, result);
  if (SUCCEEDED(code)) ++state().counters.created_objects;
  return code;
}

Tracked& live_object(const IUnknown* pointer);

// The object behind a pointer that the caller passed in.
template <class T>
std::shared_ptr<T> object_at(const IUnknown* pointer) {
  Tracked& object = live_object(pointer);
  require(dynamic_cast<T*>(&object) != nullptr, kReference, "an ", object.interface_name,
          " is not expected here");
  return object.shared_as<T>();
}

// The same, for an object that must share `user`'s Direct3D device.
template <class T>
std::shared_ptr<T> object_at(const IUnknown* pointer, Tracked& user) {
  auto object = object_at<T>(pointer);
  require(&object->root() == &user.root(), kReference, "an ", object->interface_name,
          " belongs to another device");
  return object;
}

}  // namespace standin
