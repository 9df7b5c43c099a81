set(DMLX_DIRECTML_PACKAGE "" CACHE PATH
  "Windows: an unpacked Microsoft.AI.DirectML package to use instead of fetching one")

if(MSVC)
  include(redistributable.cmake)
  set(directx_includes "${DMLX_DIRECTML_PACKAGE}/include")
elseif(WIN32)
  # MinGW and DirectML.dll disagree on how a method returns a structure.
  set(why_absent "it needs Microsoft's C++ ABI, as clang-cl has")
elseif(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  find_path(DMLX_DIRECTX_INCLUDE_DIR directx/DirectML.h)
  set(headers "${DMLX_DIRECTX_INCLUDE_DIR}")
  if(headers)
    file(STRINGS "${headers}/directx/DirectML.h" newest_level REGEX "DML_FEATURE_LEVEL_6_4")
  endif()
  if(newest_level)
    set(directx_includes "${headers}" "${headers}/directx" "${headers}/wsl/stubs")
  else()
    set(why_absent "DirectX-Headers 1.614 or later not found (scripts/install-directx-headers.sh)")
  endif()
else()
  set(why_absent "DirectML runs on Windows and WSL only")
endif()

if(why_absent)
  message(STATUS "Leaving out the DirectML backend: ${why_absent}")
  target_sources(dmlx_core PRIVATE absent.cpp)
  set_source_files_properties(absent.cpp TARGET_DIRECTORY dmlx_core
    PROPERTIES COMPILE_DEFINITIONS "DMLX_WHY_NO_DIRECTML=\"${why_absent}\"")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp lowering/*.cpp)
list(FILTER sources EXCLUDE REGEX "/absent\\.cpp$")
# A target of its own keeps Microsoft's headers from the rest of the core.
add_library(dmlx_directml OBJECT ${sources})
target_include_directories(dmlx_directml PRIVATE "${PROJECT_SOURCE_DIR}/src")
target_include_directories(dmlx_directml SYSTEM PRIVATE ${directx_includes})
target_sources(dmlx_core PRIVATE $<TARGET_OBJECTS:dmlx_directml>)
