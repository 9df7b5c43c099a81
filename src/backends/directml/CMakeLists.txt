target_sources(dmlx_core PRIVATE absent.cpp)
