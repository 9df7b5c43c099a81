// A breach of the rules in docs/internals/directml-rules.md, thrown up to the API call that reports
// it.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

namespace standin {

// For what a method's or an operator's reference page demands, and no numbered rule repeats.
inline constexpr int kReference = 0;

struct Breach : std::runtime_error {
  Breach(int rule, const std::string& what) : runtime_error(what), rule(rule) {}

  int rule;
};

template <class T>
std::string to_text(const T& part) {
  if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
    return std::to_string(part);
  } else {
    return part;
  }
}

inline std::string to_text(const std::vector<uint64_t>& sizes) {
  std::string text;
  for (uint64_t size : sizes) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

template <class... Parts>
[[noreturn, gnu::noinline, gnu::cold]] void fail(int rule, const Parts&... parts) {
  std::string what;
  ((what += to_text(parts)), ...);
  throw Breach(rule, what);
}

template <class... Parts>
void require(bool holds, int rule, const Parts&... parts) {
  // Decayed, so that messages of different lengths share an instantiation.
  if (!holds) fail<std::decay_t<const Parts>...>(rule, parts...);
}

}  // namespace standin
