#include "base/shared_library.h"

#ifdef _WIN32
#include <windows.h>

#include <filesystem>
#include <system_error>
#else
#include <dlfcn.h>
#endif

#include "base/error.h"

namespace dmlx {
namespace {

#ifdef _WIN32
void* open_library(const std::string& name) {
  std::filesystem::path path(std::u8string(name.begin(), name.end()));
  if (!path.has_parent_path()) {
    // A bare name would match any module of that name that the process has already loaded.
    wchar_t system_folder[MAX_PATH] = {};
    GetSystemDirectoryW(system_folder, MAX_PATH);
    path = system_folder / path;
  }
  return LoadLibraryExW(std::filesystem::absolute(path).c_str(), nullptr,
                        LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | LOAD_LIBRARY_SEARCH_SYSTEM32);
}

void* find_symbol(void* library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}

std::string loader_error() {
  return std::system_category().message(static_cast<int>(GetLastError()));
}
#else
void* open_library(const std::string& name) { return dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL); }

void* find_symbol(void* library, const char* name) { return dlsym(library, name); }

std::string loader_error() { return dlerror(); }
#endif

}  // namespace

SharedLibrary::SharedLibrary(std::string path)
    : path_(std::move(path)), handle_(open_library(path_)) {
  if (handle_ == nullptr) fail(ErrorKind::Device, "cannot load {}: {}", path_, loader_error());
}

void* SharedLibrary::address(const char* name) const {
  void* symbol = find_symbol(handle_, name);
  require(symbol != nullptr, ErrorKind::Device, "{} has no function {}", path_, name);
  return symbol;
}

}  // namespace dmlx
