# Finds or fetches Microsoft's DirectML redistributable, and installs its DLL and licence beside
# the Python module. Direct3D 12, DXCore and DirectXMath come with the Windows SDK.
if(NOT DMLX_DIRECTML_PACKAGE)
  include(FetchContent)
  FetchContent_Declare(directml_package
    URL https://www.nuget.org/api/v2/package/Microsoft.AI.DirectML/1.15.4
    URL_HASH SHA256=4e7cb7ddce8cf837a7a75dc029209b520ca0101470fcdf275c1f49736a3615b9
    DOWNLOAD_NAME directml.zip)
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
