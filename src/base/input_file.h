// A file that stays open, to be read at any place from any thread. It is never mapped, as a mapped
// file that shrinks kills the process.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "base/fingerprint.h"

namespace dmlx {

class InputFile {
 public:
  // Keeps its own copy of the C library's descriptor. `name` is for messages.
  InputFile(int descriptor, std::string name);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  const std::string& name() const { return name_; }
  int64_t size() const { return opened_.size; }
  // Of this file as it was when opened, whatever its name.
  Fingerprint identity() const;
  // Throws ErrorKind::Value if the file has been written to since. It may be renamed or removed.
  void read(int64_t offset, std::span<std::byte> to) const;

 private:
  struct Status {
    int64_t size;
    int64_t written;
    std::array<int64_t, 3> identity;
  };

  Status status() const;
  int64_t read_some(int64_t offset, std::span<std::byte> to) const;

  std::string name_;
  int descriptor_;
  Status opened_;
};

}  // namespace dmlx
