// The files of shaders/, which the build embeds.
#pragma once

#include <span>
#include <string_view>

namespace dmlx::vulkan {

struct ShaderFile {
  std::string_view name;  // without ".slang"
  const char* source;
};

std::span<const ShaderFile> shader_files();

}  // namespace dmlx::vulkan
