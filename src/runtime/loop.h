// Runs the body of a loop.
#pragma once

#include "runtime/routine.h"

namespace dmlx {

bool is_true(const Tensor& flag);

// Op::Loop. Gives the carried values.
std::vector<Tensor> run_loop(Routine& body, const Attributes& attributes, Run& run,
                             std::vector<Tensor> operands);

}  // namespace dmlx
