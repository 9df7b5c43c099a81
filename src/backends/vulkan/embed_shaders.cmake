# Writes shaders/*.slang into the C++ file OUTPUT, as string literals.
file(GLOB shaders ${CMAKE_CURRENT_LIST_DIR}/shaders/*.slang)
set(entries "")
foreach(shader IN LISTS shaders)
  cmake_path(GET shader STEM name)
  file(READ ${shader} source)
  string(APPEND entries "{\"${name}\", R\"slang(${source})slang\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"backends/vulkan/compiler/shader_files.h\"
namespace dmlx::vulkan {
constexpr ShaderFile kFiles[] = {
${entries}};
std::span<const ShaderFile> shader_files() { return kFiles; }
}
")
