# A strict stand-in for DXCore, Direct3D 12 and DirectML, for tests only. See __init__.py.
cmake_minimum_required(VERSION 3.25)
project(dmlx_standin LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
find_path(DMLX_DIRECTX_INCLUDE_DIR directx/DirectML.h REQUIRED)
include_directories(.)
include_directories(SYSTEM
  ${DMLX_DIRECTX_INCLUDE_DIR} ${DMLX_DIRECTX_INCLUDE_DIR}/wsl/stubs ${CMAKE_BINARY_DIR}/generated)

file(GLOB api_sources CONFIGURE_DEPENDS api/*.cpp)
file(GLOB api_headers CONFIGURE_DEPENDS api/*.h)
file(GLOB operator_sources CONFIGURE_DEPENDS operators/*.cpp)

file(MAKE_DIRECTORY ${CMAKE_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT generated/stubs.h generated/operator_names.h
  COMMAND Python::Interpreter ${CMAKE_SOURCE_DIR}/generate.py
          ${DMLX_DIRECTX_INCLUDE_DIR}/directx generated
  DEPENDS generate.py ${api_sources} ${api_headers})
add_custom_target(generated_headers DEPENDS generated/stubs.h)

# Unity builds parse Microsoft's headers once a folder. Only the operators are worth optimising.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
add_library(operators OBJECT ${operator_sources})
target_compile_options(operators PRIVATE -O2 -ftree-vectorize)
add_dependencies(operators generated_headers)

# One library holds the state that the three share.
add_library(standin SHARED ${api_sources})
target_compile_definitions(standin PRIVATE INITGUID)
target_link_libraries(standin PRIVATE operators)
add_dependencies(standin generated_headers)

foreach(library dxcore d3d12 directml)
  add_library(${library} SHARED entry/${library}.cpp)
  target_link_libraries(${library} PRIVATE standin)
endforeach()

# A client that makes the mistake named on its command line.
add_executable(misuse misuse.cpp)
target_compile_definitions(misuse PRIVATE INITGUID)
target_link_libraries(misuse PRIVATE dxcore d3d12 directml standin)
add_dependencies(misuse generated_headers)
