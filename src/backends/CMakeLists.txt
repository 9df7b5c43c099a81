# In the order of preference, with the host's last. Each folder adds its sources to dmlx_core.
foreach(backend directml vulkan cpu)
  add_subdirectory(${backend})
  string(APPEND declarations "namespace ${backend} { const Provider& provider(); }\n")
  string(APPEND entries "${backend}::provider(), ")
endforeach()

configure_file(providers.cpp.in providers.cpp @ONLY)
target_sources(dmlx_core PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/providers.cpp)
