# Nothing of Vulkan or Slang is linked. Both headers come from packages in the build's Python.
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)

set(extensions
  VK_AMD_shader_core_properties VK_EXT_debug_utils VK_EXT_layer_settings VK_KHR_cooperative_matrix
  VK_KHR_portability_enumeration VK_KHR_push_descriptor VK_NV_shader_sm_builtins)
list(JOIN extensions "," extensions)
execute_process(
  COMMAND ${Python_EXECUTABLE} -m glad --quiet --reproducible --api vulkan=1.3
          --extensions ${extensions} --out-path ${generated} c --mx
  COMMAND_ERROR_IS_FATAL ANY)

execute_process(
  COMMAND ${Python_EXECUTABLE} -c
          "import importlib.util as u; print(u.find_spec('slangpy').submodule_search_locations[0])"
  OUTPUT_VARIABLE slangpy OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
cmake_path(SET slangpy NORMALIZE "${slangpy}")
set(slang_headers "${slangpy}/include")

# Of slangpy's 290 MB, dmlx runs only this library.
if(SKBUILD)
  file(GLOB slang_library "${slangpy}/*slang-compiler*")
  file(GLOB slang_licence "${slangpy}-*.dist-info/licenses/LICENSE")
  if(NOT slang_library OR NOT slang_licence)
    message(FATAL_ERROR "${slangpy} lacks the Slang compiler's library or its licence")
  endif()
  install(FILES "${slang_library}" DESTINATION dmlx)
  install(FILES "${slang_licence}" DESTINATION dmlx RENAME Slang-LICENSE.txt)
endif()

file(GLOB shaders CONFIGURE_DEPENDS shaders/*.slang)
add_custom_command(
  OUTPUT ${generated}/shaders.cpp
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${generated}/shaders.cpp
          -P ${CMAKE_CURRENT_SOURCE_DIR}/embed_shaders.cmake
  DEPENDS embed_shaders.cmake ${shaders} VERBATIM)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(dmlx_vulkan OBJECT ${sources} ${generated}/shaders.cpp ${generated}/src/vulkan.c)
target_include_directories(dmlx_vulkan PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(dmlx_vulkan SYSTEM PRIVATE ${generated}/include ${slang_headers})
# Vulkan's structures are filled by naming the fields that are not zero.
target_compile_options(dmlx_vulkan PRIVATE -Wno-missing-field-initializers)
target_sources(dmlx_core PRIVATE $<TARGET_OBJECTS:dmlx_vulkan>)
