#include "backends/cpu/terms.h"

namespace dmlx::cpu {
namespace {

template <class AnyTerm>
auto arguments_of(AnyTerm& term) {
  return std::span(term.arguments).first(term.kind == Term::Kind::Apply ? info(term.op).arity : 0);
}

}  // namespace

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

}  // namespace dmlx::cpu
