// A compiled program, and its runs over host memory or over Tensors.
#pragma once

#include "backends/backend.h"
#include "backends/directml/gpu.h"

namespace dmlx::directml {

std::unique_ptr<Executable> make_executable(Gpu& gpu, const Graph& graph, Precision precision,
                                            DML_EXECUTION_FLAGS flags);

// For bindings of those executables, as Backend::run.
void run_bindings(Gpu& gpu, std::span<Binding* const> bindings, int64_t times);

}  // namespace dmlx::directml
