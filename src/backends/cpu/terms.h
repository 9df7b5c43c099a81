// Reading a step's formula, for the kernels that apply its first terms themselves.
#pragma once

#include "plan/plan.h"

namespace dmlx::cpu {

// A step's output and loads with their axes as a kernel gives results: an image's channels last.
std::pair<View, std::vector<View>> views_by_rows(const Step& step);

// The term that reads `value`, if only one does, and only once.
const Term* only_reader(const std::vector<Term>& terms, int32_t value);
// What is left to do when the kernel's result is already the term `done`.
std::vector<Term> terms_after(std::vector<Term> terms, int32_t done);
// The value of a float32 Scalar that is not NaN.
std::optional<float> float_literal(const Term& term);

// The terms that a spelled-out quantisation reads: cast(clamp(rint(x / scale) + zero)), whose
// bounds are those of the byte that it is cast to.
struct QuantizationTerms {
  int32_t x;
  int32_t scale;
  std::optional<int32_t> zero;
};
std::optional<QuantizationTerms> as_quantization(const std::vector<Term>& terms, const Term& cast);
// Those of its inverse: (cast(x) - zero) * scale, for bytes x.
std::optional<QuantizationTerms> as_dequantization(const std::vector<Term>& terms,
                                                   const Term& product);

}  // namespace dmlx::cpu
