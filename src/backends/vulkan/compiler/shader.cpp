#include "backends/vulkan/compiler/shader.h"

#include <algorithm>
#include <bit>

#include "backends/vulkan/compiler/shader_files.h"
#include "base/error.h"

namespace dmlx::vulkan {
namespace {

std::string file_source(std::string_view name) {
  const auto file = std::ranges::find(shader_files(), name, &ShaderFile::name);
  require(file != shader_files().end(), ErrorKind::Device, "no shader file {}", name);
  return text("#line 1 \"{}.slang\"\n", name) + file->source;
}

const Fingerprint& files_fingerprint() {
  static const Fingerprint fingerprint = [] {
    Fingerprint all;
    for (const ShaderFile& file : shader_files()) all = all.with(std::string_view(file.source));
    return all;
  }();
  return fingerprint;
}

}  // namespace

void Shader::alias(std::string_view name, std::string_view type) {
  declarations_ += text("typealias {} = {};\n", name, type);
}

void Shader::define(std::string_view name, std::string_view value) {
  declarations_ += text("#define {} {}\n", name, value);
}

void Shader::declare(std::string_view type, std::string_view name, Constant constant) {
  // The default is 1 because Slang and the validation layers evaluate divisions by it.
  declarations_ += text("[vk::constant_id({})] const {} {} = 1;\n", constants_.size(), type, name);
  constants_.push_back(constant);
}

void Shader::set(std::string_view name, const Size& value) {
  if (!value.is_fixed()) return set_parameter(name, value);
  declare("int", name, {static_cast<uint32_t>(value.fixed()), 4});
}

void Shader::set_parameter(std::string_view name, const Size& value) {
  const auto known =
      std::ranges::find_if(parameters_, [&](const Size& x) { return identical(x, value); });
  declarations_ += text("static int {} = parameter({});\n", name, known - parameters_.begin());
  if (known == parameters_.end()) parameters_.push_back(value);
}

void Shader::set(std::initializer_list<std::pair<std::string_view, Size>> values) {
  for (const auto& [name, value] : values) set(name, value);
}

// Equal values get parameters of their own, or else the source would depend on them.
void Shader::set_stride(std::string_view name, const Size& value) {
  if (!shares_pipeline_) return set(name, value);
  declarations_ += text("static int {} = parameter({});\n", name, parameters_.size());
  parameters_.push_back(value);
}

void Shader::set_bits(std::string_view name, uint64_t bits, bool is_wide) {
  if (!shares_pipeline_)
    return declare(is_wide ? "uint64_t" : "uint", name, {bits, is_wide ? 8U : 4U});
  set_stride(text("{}_low", name), static_cast<int32_t>(bits));
  set_stride(text("{}_high", name), static_cast<int32_t>(bits >> 32));
  define(name, text("(uint64_t(uint({}_high)) << 32 | uint({}_low))", name, name));
}

void Shader::set_real(std::string_view name, double value, bool is_wide) {
  if (is_wide) return declare("double", name, {std::bit_cast<uint64_t>(value), 8});
  declare("float", name, {std::bit_cast<uint32_t>(static_cast<float>(value)), 4});
}

void Shader::add_files(std::initializer_list<std::string_view> names) {
  files_.insert(files_.end(), names);
}

std::string Shader::source() const {
  std::string source;
  for (const std::string& module : modules_) source += text("import {};\n", module);
  source += declarations_ + file_source("arguments") + "#line 1 \"generated\"\n" + code_;
  for (const std::string_view name : files_) source += file_source(name);
  return source;
}

Fingerprint Shader::source_key() const {
  Fingerprint key = files_fingerprint().with(declarations_).with(code_);
  for (const std::string& module : modules_) key = key.with(module);
  for (const std::string_view name : files_) key = key.with(name);
  return key;
}

Fingerprint Shader::pipeline_key() const {
  return source_key().with_bytes(std::as_bytes(std::span(constants_))).with(subgroup_);
}

std::string module_source(std::string_view name) {
  if (name != "float32" && name != "float64") return file_source(name);
  return file_source(name) + file_source("real") + file_source("transcendental");
}

}  // namespace dmlx::vulkan
