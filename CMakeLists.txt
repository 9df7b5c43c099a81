cmake_minimum_required(VERSION 3.25)
if(CMAKE_HOST_WIN32 AND NOT CMAKE_TOOLCHAIN_FILE AND NOT DEFINED ENV{CMAKE_TOOLCHAIN_FILE})
  set(CMAKE_TOOLCHAIN_FILE "${CMAKE_CURRENT_LIST_DIR}/cmake/clang-cl.cmake")
endif()
project(dmlx LANGUAGES C CXX)

option(DMLX_PYTHON "Build the Python module" ON)
option(DMLX_STUBS "Generate type stubs, which means importing the built module" ON)
option(DMLX_TESTS "Build the C++ tests" OFF)
option(DMLX_WERROR "Treat warnings as errors" OFF)
# windows.h defines ordinary words as macros, which must not reach the sources that follow.
include(CMakeDependentOption)
cmake_dependent_option(DMLX_UNITY "Compile each folder as one unit" ON "NOT WIN32" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${DMLX_WERROR})
# Only the CPU kernels gain from more than -O2, and they ask for it themselves.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
if(MSVC)
  add_compile_options(/W3)
else()
  add_compile_options(-Wall -Wextra)
endif()
if(WIN32)
  add_compile_definitions(NOMINMAX WIN32_LEAN_AND_MEAN _CRT_SECURE_NO_WARNINGS)
endif()

find_package(Threads REQUIRED)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter OPTIONAL_COMPONENTS Development.Module)

file(GLOB core_sources CONFIGURE_DEPENDS
  src/*.cpp src/base/*.cpp src/graph/*.cpp src/passes/*.cpp src/passes/*/*.cpp
  src/plan/*.cpp src/runtime/*.cpp src/sizes/*.cpp src/memory/*.cpp src/backends/*.cpp)
list(FILTER core_sources EXCLUDE REGEX "/bindings\\.cpp$")
add_library(dmlx_core STATIC ${core_sources})
target_include_directories(dmlx_core PUBLIC src)
target_link_libraries(dmlx_core PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

add_subdirectory(src/backends)

# Most of a source's compile time would go into parsing `headers` and instantiating their templates.
# A unit for each folder does that seldom, and precompiled headers suit edits better.
function(share_headers target headers)
  if(NOT DMLX_UNITY)
    list(TRANSFORM headers REPLACE ">" "$<ANGLE-R>")
    list(TRANSFORM headers REPLACE ".+" "$<$<COMPILE_LANGUAGE:CXX>:\\0>")
    target_precompile_headers(${target} PRIVATE ${headers})
    return()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    string(REPLACE "${PROJECT_SOURCE_DIR}/" "" relative "${source}")
    if(relative MATCHES "^(src.*)/[^/]+\\.cpp$")
      string(MAKE_C_IDENTIFIER "${CMAKE_MATCH_1}" folder)
      set_source_files_properties("${source}" TARGET_DIRECTORY ${target}
        PROPERTIES UNITY_GROUP ${folder})
    endif()
  endforeach()
endfunction()

set(common_headers
  <algorithm> <array> <chrono> <cmath> <functional> <map> <memory> <mutex> <numeric> <optional>
  <set> <span> <string> <vector>)
foreach(target dmlx_core dmlx_vulkan dmlx_directml)
  if(TARGET ${target})
    share_headers(${target} "${common_headers}")
  endif()
endforeach()

if(DMLX_TESTS)
  enable_testing()
  add_executable(core_test tests/core/core_test.cpp)
  target_link_libraries(core_test PRIVATE dmlx_core)
  add_test(NAME core COMMAND core_test)
endif()

if(DMLX_PYTHON)
  find_package(pybind11 CONFIG REQUIRED)
  file(GLOB binding_sources CONFIGURE_DEPENDS src/bindings.cpp src/bindings/*.cpp)
  pybind11_add_module(_core NO_EXTRAS ${binding_sources})
  target_link_libraries(_core PRIVATE dmlx_core)
  share_headers(_core ${PROJECT_SOURCE_DIR}/src/bindings/support.h)
  install(TARGETS _core LIBRARY DESTINATION dmlx)
  if(DMLX_STUBS)
    add_custom_command(TARGET _core POST_BUILD
      COMMAND Python::Interpreter -m pybind11_stubgen _core --exit-code -o ${CMAKE_BINARY_DIR}
      WORKING_DIRECTORY $<TARGET_FILE_DIR:_core>)
    install(FILES ${CMAKE_BINARY_DIR}/_core.pyi DESTINATION dmlx)
  endif()
endif()
