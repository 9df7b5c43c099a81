# Finds or fetches Microsoft's DirectML redistributable, and installs its DLL and licence beside
# the Python module. Direct3D 12, DXCore and DirectXMath come with the Windows SDK.
if(NOT DMLX_DIRECTML_PACKAGE)
  # NuGet's client knows the user's own feeds and mirrors.
  find_program(DMLX_NUGET nuget)
  if(NOT DMLX_NUGET)
    message(FATAL_ERROR "Fetching DirectML needs NuGet (winget install Microsoft.NuGet). Or set "
                        "DMLX_DIRECTML_PACKAGE to an unpacked Microsoft.AI.DirectML package.")
  endif()
  set(package Microsoft.AI.DirectML)
  set(version 1.15.4)
  execute_process(
    COMMAND "${DMLX_NUGET}" install ${package} -Version ${version} -NonInteractive
            -PackageSaveMode nupkg -OutputDirectory "${CMAKE_CURRENT_BINARY_DIR}"
    COMMAND_ERROR_IS_FATAL ANY)
  file(COPY_FILE "${CMAKE_CURRENT_BINARY_DIR}/${package}.${version}/${package}.${version}.nupkg"
       "${CMAKE_CURRENT_BINARY_DIR}/directml.zip")
  include(FetchContent)
  FetchContent_Declare(directml_package
    URL "${CMAKE_CURRENT_BINARY_DIR}/directml.zip"
    URL_HASH SHA256=4e7cb7ddce8cf837a7a75dc029209b520ca0101470fcdf275c1f49736a3615b9)
  FetchContent_MakeAvailable(directml_package)
  set(DMLX_DIRECTML_PACKAGE "${directml_package_SOURCE_DIR}")
endif()

string(TOLOWER "${CMAKE_CXX_COMPILER_ARCHITECTURE_ID}" architecture)  # x64 or arm64
set(library "${DMLX_DIRECTML_PACKAGE}/bin/${architecture}-win/DirectML.dll")
if(NOT EXISTS "${library}")
  message(FATAL_ERROR "The DirectML package has no ${library}")
endif()

install(FILES "${library}" DESTINATION dmlx)
install(FILES "${DMLX_DIRECTML_PACKAGE}/LICENSE.txt" DESTINATION dmlx RENAME DirectML-LICENSE.txt)
install(FILES "${DMLX_DIRECTML_PACKAGE}/ThirdPartyNotices.txt" DESTINATION dmlx
  RENAME DirectML-ThirdPartyNotices.txt)
