#include "base/error.h"

#include <charconv>

namespace dmlx {

std::string to_text(double value) {
  char digits[32];
  return {digits, std::to_chars(digits, digits + sizeof digits, value).ptr};
}

std::string to_text(const std::vector<int64_t>& values) {
  std::string result = "(";
  for (size_t i = 0; i < values.size(); ++i) {
    if (i > 0) result += ", ";
    result += std::to_string(values[i]);
  }
  return result + (values.size() == 1 ? ",)" : ")");
}

std::string substitute(std::string_view pattern, std::initializer_list<std::string> values) {
  std::string result;
  for (const std::string& value : values) {
    const size_t slot = pattern.find("{}");
    if (slot == std::string_view::npos) break;
    result.append(pattern.substr(0, slot)).append(value);
    pattern.remove_prefix(slot + 2);
  }
  return result.append(pattern);
}

}  // namespace dmlx
