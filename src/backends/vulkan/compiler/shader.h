// A kernel's source, and the values that specialise it.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/fingerprint.h"
#include "sizes/size.h"

namespace dmlx::vulkan {

// Slang compiles the text, and its SPIR-V serves every value of the constants. So sizes, strides
// and tiles belong in constants, which only the driver sees. A size that varies is a parameter
// instead, which the kernel reads from memory as it starts.
class Shader {
 public:
  struct Constant {
    uint64_t bits;
    uint64_t bytes;
  };

  void import(std::string_view module) { modules_.emplace(module); }
  void alias(std::string_view name, std::string_view type);
  void define(std::string_view name, std::string_view value);
  void define(std::string_view name, int64_t value) { define(name, std::to_string(value)); }
  void set(std::string_view name, const Size& value);  // an `int`
  void set(std::initializer_list<std::pair<std::string_view, Size>> values);
  // A parameter even if it is fixed, so that one pipeline serves many values.
  void set_parameter(std::string_view name, const Size& value);
  void set_bits(std::string_view name, uint64_t bits, bool is_wide);  // `uint64_t` or `uint`
  // After this, the values of `set_bits` and `set_stride` are parameters too.
  void share_pipeline() { shares_pipeline_ = true; }
  void set_stride(std::string_view name, const Size& value);  // or a size that only addresses use
  void set_real(std::string_view name, double value, bool is_wide);  // `double` or `float`
  // Generated functions, which come before the kernel's own files.
  void add_code(std::string_view code) { code_ += code; }
  void add_files(std::initializer_list<std::string_view> names);
  // Every subgroup must be full, and of this size.
  void require_subgroup(int64_t size) { subgroup_ = size; }

  std::string source() const;
  const std::set<std::string>& modules() const { return modules_; }
  const std::vector<Constant>& constants() const { return constants_; }
  const Sizes& parameters() const { return parameters_; }
  int64_t subgroup() const { return subgroup_; }
  Fingerprint source_key() const;
  Fingerprint pipeline_key() const;

 private:
  void declare(std::string_view type, std::string_view name, Constant constant);

  std::set<std::string> modules_ = {"elements"};
  std::string declarations_;
  std::string code_;
  std::vector<std::string_view> files_;
  std::vector<Constant> constants_;
  Sizes parameters_;
  int64_t subgroup_ = 1;
  bool shares_pipeline_ = false;
};

// The source of a module that shaders import.
std::string module_source(std::string_view name);

}  // namespace dmlx::vulkan
