// Turns shader source into SPIR-V, with the Slang library that is opened on first use.
#pragma once

#include <string>

#include "backends/vulkan/compiler/shader.h"

namespace dmlx::vulkan {

// Concurrent calls share up to `most_compilers`, each of which takes a while to start. They are
// served in order.
std::string compile_to_spirv(const Shader& shader, size_t most_compilers);

// Frees all idle compilers but one.
void release_spare_compilers();

}  // namespace dmlx::vulkan
