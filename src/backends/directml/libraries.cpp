#include "backends/directml/libraries.h"

#include <filesystem>

#include "backends/backend.h"

namespace dmlx::directml {
namespace {

namespace fs = std::filesystem;

#ifdef _WIN32
constexpr const char* kDxCore = "dxcore.dll";
constexpr const char* kD3D12 = "d3d12.dll";
constexpr const char* kDirectML = "DirectML.dll";

fs::path chosen_folder() {
  const wchar_t* folder = _wgetenv(L"DMLX_DIRECTML_PATH");
  return folder != nullptr ? folder : L"";
}
#else
constexpr const char* kDxCore = "libdxcore.so";
constexpr const char* kD3D12 = "libd3d12.so";
constexpr const char* kDirectML = "libdirectml.so";

fs::path chosen_folder() {
  const char* folder = std::getenv("DMLX_DIRECTML_PATH");
  return folder != nullptr ? folder : "";
}
#endif

std::string full_path(const fs::path& folder, const char* name) {
  const std::u8string path = fs::absolute(folder / name).u8string();
  return {path.begin(), path.end()};
}

// The copy in `folder` if there is one, else the system's.
SharedLibrary open_preferring(const fs::path& folder, const char* name) {
  std::error_code unreadable;
  const bool there = !folder.empty() && fs::exists(folder / name, unreadable);
  return SharedLibrary(there ? full_path(folder, name) : name);
}

SharedLibrary open_directml() {
  const fs::path chosen = chosen_folder();
  if (!chosen.empty()) return SharedLibrary(full_path(chosen, kDirectML));
  const std::string& bundled = install_paths().directml_folder;
  return open_preferring(std::u8string(bundled.begin(), bundled.end()), kDirectML);
}

}  // namespace

Libraries::Libraries() try
    : dxcore(open_preferring(chosen_folder(), kDxCore)),
      d3d12(open_preferring(chosen_folder(), kD3D12)),
      directml(open_directml()) {
} catch (const Error& error) {
  fail(ErrorKind::Device,
       "DirectML needs Windows 10 2004 or later, or WSL 2, and {} in the dmlx package, the system "
       "or the folder that DMLX_DIRECTML_PATH names: {}",
       kDirectML, error.what());
}

HRESULT Libraries::create_adapter_factory(REFIID id, void** factory) const {
  using Create = HRESULT(WINAPI*)(REFIID, void**);
  return dxcore.function<Create>("DXCoreCreateAdapterFactory")(id, factory);
}

HRESULT Libraries::create_d3d12_device(IUnknown* adapter, D3D_FEATURE_LEVEL level, REFIID id,
                                       void** device) const {
  return d3d12.function<PFN_D3D12_CREATE_DEVICE>("D3D12CreateDevice")(adapter, level, id, device);
}

HRESULT Libraries::get_debug_interface(REFIID id, void** debug) const {
  return d3d12.function<PFN_D3D12_GET_DEBUG_INTERFACE>("D3D12GetDebugInterface")(id, debug);
}

HRESULT Libraries::create_directml_device(ID3D12Device* parent, DML_CREATE_DEVICE_FLAGS flags,
                                          REFIID id, void** device) const {
  // Old versions wrongly refuse a high minimum, so the level is queried afterwards (rule 10).
  return directml.function<decltype(&DMLCreateDevice1)>("DMLCreateDevice1")(
      parent, flags, DML_FEATURE_LEVEL_1_0, id, device);
}

}  // namespace dmlx::directml
