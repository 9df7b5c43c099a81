// What plan.h reports of a call's steps, for a backend that lowers the symbolic plan itself.
#pragma once

#include "plan/plan.h"

namespace dmlx {

std::string step_name(const SymbolicStep& step);
Size step_flops(const SymbolicStep& step);
Size step_bytes(const SymbolicStep& step);
Fingerprint view_fingerprint(const Constant& constant, const View& view);

}  // namespace dmlx
