// Turns shader source into SPIR-V, with the Slang library that is opened on first use.
#pragma once

#include <string>

#include "backends/vulkan/compiler/shader.h"

namespace dmlx::vulkan {

// Concurrent calls each start a compiler of their own, which takes a while.
std::string compile_to_spirv(const Shader& shader);

// Frees all idle compilers but one.
void release_spare_compilers();

}  // namespace dmlx::vulkan
