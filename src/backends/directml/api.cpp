#include "backends/directml/api.h"

#include <array>
#include <cstdio>

namespace dmlx::directml {
namespace {

struct KnownCode {
  HRESULT code;
  const char* name;
  ErrorKind kind;
};

#define DMLX_CODE(code, kind) \
  KnownCode { code, #code, ErrorKind::kind }
constexpr std::array kKnownCodes = {
    DMLX_CODE(E_OUTOFMEMORY, OutOfMemory),
    DMLX_CODE(DXGI_ERROR_DEVICE_REMOVED, DeviceLost),
    DMLX_CODE(DXGI_ERROR_DEVICE_HUNG, DeviceLost),
    DMLX_CODE(DXGI_ERROR_DEVICE_RESET, DeviceLost),
    DMLX_CODE(DXGI_ERROR_DRIVER_INTERNAL_ERROR, DeviceLost),
    DMLX_CODE(DXGI_ERROR_INVALID_CALL, Device),
    DMLX_CODE(DXGI_ERROR_NOT_FOUND, Device),
    DMLX_CODE(DXGI_ERROR_SDK_COMPONENT_MISSING, Device),
    DMLX_CODE(DXGI_ERROR_UNSUPPORTED, Unsupported),
    DMLX_CODE(E_ACCESSDENIED, Device),
    DMLX_CODE(E_FAIL, Device),
    DMLX_CODE(E_INVALIDARG, Device),
    DMLX_CODE(E_NOINTERFACE, Device),
    DMLX_CODE(E_NOTIMPL, Device),
    DMLX_CODE(E_POINTER, Device),
    DMLX_CODE(E_UNEXPECTED, Device),
};
#undef DMLX_CODE

KnownCode look_up(HRESULT code) {
  for (const KnownCode& known : kKnownCodes) {
    if (known.code == code) return known;
  }
  return {code, "an unknown code", ErrorKind::Device};
}

}  // namespace

std::string code_name(HRESULT code) {
  std::array<char, 16> digits{};
  std::snprintf(digits.data(), digits.size(), "0x%08X", static_cast<unsigned>(code));
  return text("{} ({})", look_up(code).name, digits.data());
}

bool means_device_lost(HRESULT code) { return look_up(code).kind == ErrorKind::DeviceLost; }

void check(HRESULT code, std::string_view call) {
  if (FAILED(code)) fail(look_up(code).kind, "directml: {} failed with {}", call, code_name(code));
}

std::string level_name(DML_FEATURE_LEVEL level) {
  return text("{}_{}", level >> 12, (level >> 8) & 0xF);
}

}  // namespace dmlx::directml
