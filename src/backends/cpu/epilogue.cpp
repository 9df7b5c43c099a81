#include "backends/cpu/epilogue.h"

#include <bit>
#include <cmath>
#include <limits>

#include "backends/cpu/terms.h"

namespace dmlx::cpu {

Epilogue::Epilogue(Builder& builder, const Step& step, bool kernel_finishes) {
  const auto [output, loads] = views_by_rows(step);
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
    const int32_t other = reader->arguments[reader->arguments[0] == done ? 1 : 0];
    Leading longer = leading_;
    if (reader->op == Op::Add ? !longer.add(builder, terms, other, loads)
                              : !longer.clamp(reader->op, terms[other]))
      break;
    leading_ = longer;
    done = static_cast<int32_t>(reader - terms.data());
  }
  return done;
}

// The addend may itself be a sum, as when a shortcut brings its own bias.
bool Epilogue::Leading::add(Builder& builder, const std::vector<Term>& terms, int32_t addend,
                            const std::vector<View>& loads) {
  const Term& term = terms[addend];
  if (term.kind == Term::Kind::Apply && term.op == Op::Add) {
    return add(builder, terms, term.arguments[0], loads) &&
           add(builder, terms, term.arguments[1], loads);
  }
  if (term.kind != Term::Kind::Load || low || high) return false;
  const View& view = loads[term.load];
  const Matrix matrix(builder.place(view), view);
  if (!matrix.rows.is_even() || (matrix.column_stride != 1 && view.shape.back() > 1)) return false;
  if (biases.size() < 2 && matrix.rows.stride() == 0) {
    biases.push_back(matrix.place);
    return true;
  }
  if (residual) return false;
  residual = matrix.place;
  residual_stride = matrix.rows.stride();
  return true;
}

bool Epilogue::Leading::clamp(Op op, const Term& bound) {
  if (bound.kind != Term::Kind::Scalar || (op != Op::Maximum && op != Op::Minimum)) return false;
  const auto value = std::bit_cast<float>(static_cast<uint32_t>(bound.bits));
  if (std::isnan(value) || high || (op == Op::Maximum && low)) return false;
  (op == Op::Maximum ? low : high) = value;
  return true;
}

Finish Epilogue::finish(const Frame& frame, int64_t row, int64_t column) const {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const auto& [biases, residual, residual_stride, low, high] = leading_;
  Finish finish = {{},
                   nullptr,
                   residual_stride,
                   low || high,
                   low.value_or(-kInfinity),
                   high.value_or(kInfinity)};
  for (size_t i = 0; i < biases.size(); ++i) finish.biases[i] = frame.at<float>(biases[i]) + column;
  if (residual) finish.residual = frame.at<float>(*residual) + row * residual_stride + column;
  return finish;
}

}  // namespace dmlx::cpu
