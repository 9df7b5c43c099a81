# The toolchain on Windows, unless the user has chosen one. The CPU kernels are written with vector
# extensions that Microsoft's compiler lacks.
if(CMAKE_GENERATOR_TOOLSET OR CMAKE_CXX_COMPILER OR DEFINED ENV{CXX})
  return()
endif()

set(clang_component Microsoft.VisualStudio.Component.VC.Llvm.ClangToolset)
if(CMAKE_GENERATOR MATCHES "^Visual Studio")
  set(installer "ProgramFiles(x86)")
  execute_process(
    COMMAND "$ENV{${installer}}/Microsoft Visual Studio/Installer/vswhere.exe" -prerelease
            -products * -requires ${clang_component} -property installationPath
    OUTPUT_VARIABLE clang OUTPUT_STRIP_TRAILING_WHITESPACE)
  set(CMAKE_GENERATOR_TOOLSET ClangCL)
else()
  find_program(clang clang-cl NO_CACHE)
  set(CMAKE_C_COMPILER "${clang}")
  set(CMAKE_CXX_COMPILER "${clang}")
endif()

if(NOT clang)
  message(FATAL_ERROR
    "Building dmlx on Windows needs clang-cl. In the Visual Studio Installer, add \"Desktop "
    "development with C++\" and its \"C++ Clang tools for Windows\" (${clang_component}).")
endif()
