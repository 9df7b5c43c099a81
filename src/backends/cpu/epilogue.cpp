#include "backends/cpu/epilogue.h"

#include <bit>
#include <cmath>
#include <limits>

#include "passes/layout.h"

namespace dmlx::cpu {
namespace {

template <class AnyTerm>
auto arguments_of(AnyTerm& term) {
  return std::span(term.arguments).first(term.kind == Term::Kind::Apply ? info(term.op).arity : 0);
}

// The term that reads `value`, if only one does, and only once.
const Term* only_reader(const std::vector<Term>& terms, int32_t value) {
  const Term* reader = nullptr;
  for (const Term& term : terms) {
    for (const int32_t argument : arguments_of(term)) {
      if (argument != value) continue;
      if (reader != nullptr) return nullptr;
      reader = &term;
    }
  }
  return reader;
}

// What is left to do when the kernel's result is already the term `done`.
std::vector<Term> terms_after(std::vector<Term> terms, int32_t done) {
  terms[done] = {Term::Kind::Result, DType::Float32};
  std::vector<bool> needed(terms.size());
  needed.back() = true;
  for (size_t index = terms.size(); index-- > 0;) {
    if (!needed[index]) continue;
    for (const int32_t argument : arguments_of(terms[index])) needed[argument] = true;
  }
  std::vector<Term> rest;
  std::vector<int32_t> renamed(terms.size());
  for (size_t index = 0; index < terms.size(); ++index) {
    if (!needed[index]) continue;
    renamed[index] = static_cast<int32_t>(rest.size());
    for (int32_t& argument : arguments_of(terms[index])) argument = renamed[argument];
    rest.push_back(terms[index]);
  }
  return rest;
}

}  // namespace

Epilogue::Epilogue(Builder& builder, const Step& step, bool kernel_finishes) {
  View output = step.output;
  std::vector<View> loads = step.loads;
  if (family(*step.op) == Family::Window) {
    output = transposed(output, channels_last());
    for (View& load : loads) load = transposed(load, channels_last());
  }
  results_ = output.dtype == DType::Float32 ? builder.place(output)
                                            : builder.workspace(4 * element_count(output.shape));
  if (step.formula.empty()) return;
  const int32_t done = kernel_finishes ? absorb_leading_terms(builder, step.formula, loads) : 0;
  const std::vector<Term> rest = terms_after(step.formula, done);
  if (rest.size() > 1) rest_.emplace(builder, rest, loads, output, results_);
}

// The first term is the Result. Gives the last term that the Finish covers.
int32_t Epilogue::absorb_leading_terms(Builder& builder, const std::vector<Term>& terms,
                                       const std::vector<View>& loads) {
  int32_t done = 0;
  while (const Term* reader = only_reader(terms, done)) {
    if (info(reader->op).arity != 2) break;
    const Term& other = terms[reader->arguments[reader->arguments[0] == done ? 1 : 0]];
    if (!absorb(builder, reader->op, other, loads)) break;
    done = static_cast<int32_t>(reader - terms.data());
  }
  return done;
}

bool Epilogue::absorb(Builder& builder, Op op, const Term& operand,
                      const std::vector<View>& loads) {
  if (operand.kind == Term::Kind::Scalar && (op == Op::Maximum || op == Op::Minimum)) {
    const auto bound = std::bit_cast<float>(static_cast<uint32_t>(operand.bits));
    if (std::isnan(bound) || high_ || (op == Op::Maximum && low_)) return false;
    (op == Op::Maximum ? low_ : high_) = bound;
    return true;
  }
  if (operand.kind != Term::Kind::Load || op != Op::Add || low_ || high_) return false;
  const View& view = loads[operand.load];
  const Matrix matrix(builder.place(view), view);
  if (!matrix.rows.is_even() || (matrix.column_stride != 1 && view.shape.back() > 1)) return false;
  if (!bias_ && matrix.rows.stride() == 0) {
    bias_ = matrix.place;
    return true;
  }
  if (residual_) return false;
  residual_ = matrix.place;
  residual_stride_ = matrix.rows.stride();
  return true;
}

Finish Epilogue::finish(const Frame& frame, int64_t row, int64_t column) const {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  return {bias_ ? frame.at<float>(*bias_) + column : nullptr,
          residual_ ? frame.at<float>(*residual_) + row * residual_stride_ + column : nullptr,
          residual_stride_,
          low_ || high_,
          low_.value_or(-kInfinity),
          high_.value_or(kInfinity)};
}

}  // namespace dmlx::cpu
