// The exception that the core throws, and the one formatter behind its messages.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace dmlx {

// Each kind becomes one Python class. `Value` is a bad argument that is neither shape nor type.
// `Guard` says that a graph was built on a decision which does not hold for this call.
enum class ErrorKind : uint8_t {
  Value,
  Shape,
  DType,
  Unsupported,
  OutOfMemory,
  Device,
  DeviceLost,
  Guard,
};

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

// A type prints in messages once it has a `to_text` overload.
inline std::string to_text(std::string_view text) { return std::string(text); }
std::string to_text(double value);
std::string to_text(const std::vector<int64_t>& values);  // as a Python tuple
template <std::integral T>
std::string to_text(T value) {
  return std::to_string(value);
}

std::string substitute(std::string_view pattern, std::initializer_list<std::string> values);

// Replaces each "{}" by the next value. GCC 12 has no <format>.
template <class... Values>
std::string text(std::string_view pattern, const Values&... values) {
  return substitute(pattern, {to_text(values)...});
}

template <class... Values>
[[noreturn]] void fail(ErrorKind kind, std::string_view pattern, const Values&... values) {
  throw Error(kind, text(pattern, values...));
}

template <class... Values>
void require(bool condition, ErrorKind kind, std::string_view pattern, const Values&... values) {
  if (!condition) fail(kind, pattern, values...);
}

}  // namespace dmlx
