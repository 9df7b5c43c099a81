// Microsoft's headers, and the few tools that calling COM interfaces takes.
#pragma once

// Rule numbers in this folder refer to docs/internals/directml-rules.md.
#define DML_TARGET_VERSION 0x6400  // rule 11

#ifdef _WIN32
#include <windows.h>

#include <unknwn.h>
#else
#include <wsl/winadapter.h>
#endif

#if defined(__MINGW32__) && !defined(_Maybenull_)
#define _Maybenull_  // an annotation in DirectML.h that MinGW's sal.h lacks
#endif

#include <d3d12.h>
#include <dxcore.h>

#include <DirectML.h>

#ifndef _MSC_VER
#include <dxguids/dxguids.h>

// Only Microsoft's ABI reads an interface's id from its declaration.
// clang-format off
__CRT_UUID_DECL(IDMLDevice1, 0xa0884f9a, 0xd2be, 0x4355, 0xaa, 0x5d, 0x59, 0x01, 0x28, 0x1a, 0xd1, 0xd2)
__CRT_UUID_DECL(IDMLOperator, 0x26caae7a, 0x3081, 0x4633, 0x95, 0x81, 0x22, 0x6f, 0xbe, 0x57, 0x69, 0x5d)
__CRT_UUID_DECL(IDMLCompiledOperator, 0x6b15e56a, 0xbf5c, 0x4902, 0x92, 0xd8, 0xda, 0x3a, 0x65, 0x0a, 0xfe, 0xa4)
__CRT_UUID_DECL(IDMLOperatorInitializer, 0x427c1113, 0x435c, 0x469c, 0x86, 0x76, 0x4d, 0x5d, 0xd0, 0x72, 0xf8, 0x13)
__CRT_UUID_DECL(IDMLBindingTable, 0x29c687dc, 0xde74, 0x4e3b, 0xab, 0x00, 0x11, 0x68, 0xf2, 0xfc, 0x3c, 0xfc)
__CRT_UUID_DECL(IDMLCommandRecorder, 0xe6857a76, 0x2e3e, 0x4fdd, 0xbf, 0xf4, 0x5d, 0x2b, 0xa1, 0x0f, 0xb4, 0x53)
// clang-format on
#endif

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"

namespace dmlx::directml {

// One reference to a COM object, which a lost device takes back from all of its holders at once.
class Reference {
 public:
  explicit Reference(IUnknown* object) : object_(object) {}
  ~Reference() { release(); }
  Reference(const Reference&) = delete;
  Reference& operator=(const Reference&) = delete;

  IUnknown* get() const { return object_; }
  void leak() { object_ = nullptr; }
  void release() {
    if (IUnknown* object = std::exchange(object_, nullptr)) object->Release();
  }

 private:
  IUnknown* object_;
};

template <class Interface>
struct Ref {
  std::shared_ptr<Reference> reference;

  Interface* get() const { return static_cast<Interface*>(reference->get()); }
  Interface* operator->() const { return get(); }
};

// Calls `create(id, &object)`, as COM's factory methods end.
template <class Interface, class Create>
HRESULT try_create(Ref<Interface>& result, const Create& create) {
  void* object = nullptr;
  const HRESULT code = create(__uuidof(Interface), &object);
  if (SUCCEEDED(code)) {
    result.reference = std::make_shared<Reference>(static_cast<Interface*>(object));
  }
  return code;
}

std::string code_name(HRESULT code);  // such as "E_OUTOFMEMORY (0x8007000E)"
bool means_device_lost(HRESULT code);
// Throws the fitting kind of error for a failed `call`.
void check(HRESULT code, std::string_view call);

std::string level_name(DML_FEATURE_LEVEL level);  // such as "6_4"

}  // namespace dmlx::directml
