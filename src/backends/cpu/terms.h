// Reading a step's formula, for the kernels that apply its first terms themselves.
#pragma once

#include "plan/plan.h"

namespace dmlx::cpu {

// The term that reads `value`, if only one does, and only once.
const Term* only_reader(const std::vector<Term>& terms, int32_t value);
// What is left to do when the kernel's result is already the term `done`.
std::vector<Term> terms_after(std::vector<Term> terms, int32_t done);

}  // namespace dmlx::cpu
