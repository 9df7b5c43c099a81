#include "backends/cpu/terms.h"

#include <bit>
#include <cmath>

#include "plan/layout.h"

namespace dmlx::cpu {
namespace {

template <class AnyTerm>
auto arguments_of(AnyTerm& term) {
  return std::span(term.arguments).first(term.kind == Term::Kind::Apply ? info(term.op).arity : 0);
}

}  // namespace

std::pair<View, std::vector<View>> views_by_rows(const Step& step) {
  if (family(*step.op) != Family::Window) return {step.output, step.loads};
  std::vector<View> loads = step.loads;
  for (View& load : loads) load = transposed(load, channels_last());
  return {transposed(step.output, channels_last()), std::move(loads)};
}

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

std::vector<Term> terms_after(std::vector<Term> terms, int32_t done) {
  terms[done] = {Term::Kind::Result, terms[done].dtype};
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

std::optional<float> float_literal(const Term& term) {
  const auto value = std::bit_cast<float>(static_cast<uint32_t>(term.bits));
  if (term.kind != Term::Kind::Scalar || term.dtype != DType::Float32 || std::isnan(value))
    return {};
  return value;
}

std::optional<QuantizationTerms> as_quantization(const std::vector<Term>& terms, const Term& cast) {
  if (cast.op != Op::Cast || !is_byte(cast.dtype)) return {};
  int32_t at = cast.arguments[0];
  const auto peel = [&](Op op) -> std::optional<int32_t> {
    const Term& term = terms[at];
    if (term.op != op || term.dtype != DType::Float32) return {};
    at = term.arguments[0];
    return term.arguments[1];
  };
  const auto is = [&](std::optional<int32_t> bound, float value) {
    return bound && float_literal(terms[*bound]) == value;
  };
  const float lowest = cast.dtype == DType::Int8 ? -128 : 0;
  if (!is(peel(Op::Minimum), lowest + 255) || !is(peel(Op::Maximum), lowest)) return {};
  const std::optional<int32_t> zero = peel(Op::Add);
  const std::optional<int32_t> scale = peel(Op::Rint) ? peel(Op::Divide) : std::nullopt;
  if (!scale) return {};
  return QuantizationTerms{at, *scale, zero};
}

std::optional<QuantizationTerms> as_dequantization(const std::vector<Term>& terms,
                                                   const Term& product) {
  if (product.op != Op::Multiply || product.dtype != DType::Float32) return {};
  const Term* term = &terms[product.arguments[0]];
  std::optional<int32_t> zero;
  if (term->op == Op::Subtract) {
    zero = term->arguments[1];
    term = &terms[term->arguments[0]];
  }
  if (term->op != Op::Cast || !is_byte(terms[term->arguments[0]].dtype)) return {};
  return QuantizationTerms{term->arguments[0], product.arguments[1], zero};
}

}  // namespace dmlx::cpu
