// The only generated shader text: a step's fused expression, and the indexing of its tensors.
#pragma once

#include <string>
#include <string_view>

#include "backends/vulkan/capabilities.h"
#include "backends/vulkan/compiler/shader.h"
#include "plan/plan.h"

namespace dmlx::vulkan {

// Names in shaders/elements.slang, and of the module with the type's operators.
std::string_view element_type(DType dtype, const Capabilities& capabilities);
std::string_view math_module(DType dtype);
std::string function_name(Op op);

// Declares `int[views.size()] name(int position)`: where the element at a row-major position lies
// in each of the views, which have one shape.
void add_offset_function(Shader& shader, std::string_view name, std::vector<SymbolicView> views);

// What a kernel's positions count.
enum class Positions : uint8_t { Elements, Rows };

// Drops a view's last `count` axes.
SymbolicView leading_axes(SymbolicView view, size_t count);

// Declares LANES and the functions that shaders/arguments.slang describes.
void add_formula(Shader& shader, const SymbolicStep& step, int64_t lanes, Positions positions,
                 const Capabilities& capabilities);

}  // namespace dmlx::vulkan
