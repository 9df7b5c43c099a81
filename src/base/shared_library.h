// Opens drivers and compilers at run time, so that dmlx imports without them.
#pragma once

#include <string>

namespace dmlx {

// Never unloaded: drivers leave threads and exit handlers behind.
class SharedLibrary {
 public:
  // A UTF-8 path, or a bare name to find among the system's libraries (System32 on Windows).
  // Throws ErrorKind::Device with the system's reason, as does `function`.
  explicit SharedLibrary(std::string path);

  template <class Pointer>
  Pointer function(const char* name) const {
    return reinterpret_cast<Pointer>(address(name));
  }
  const std::string& path() const { return path_; }

 private:
  void* address(const char* name) const;

  std::string path_;
  void* handle_;
};

}  // namespace dmlx
