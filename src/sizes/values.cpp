#include "sizes/values.h"

#include <algorithm>

#include "base/error.h"

namespace dmlx {

using enum Condition::Relation;

Condition Condition::negated() const {
  if (relation == NotNegative) return {-value - 1, NotNegative};
  return {value, relation == Zero ? NotZero : Zero};
}

std::optional<bool> Condition::proven() const {
  const auto [low, high] = value.bounds();
  if (relation == NotNegative) return low >= 0 || high < 0 ? std::optional(low >= 0) : std::nullopt;
  if (low > 0 || high < 0) return relation == NotZero;
  return value.is_fixed() ? std::optional(relation == Zero) : std::nullopt;
}

std::string to_text(const Condition& condition) {
  static constexpr const char* kSigns[] = {"==", "!=", ">="};
  const char* sign = kSigns[static_cast<int>(condition.relation)];
  const Size& value = condition.value;
  const Size terms = value - value.constant();
  if (terms.bounds().high > 0) return text("{} {} {}", terms, sign, terms - value);
  return text("{} {} {}", -terms, condition.relation == NotNegative ? "<=" : sign, value - terms);
}

void SizeValues::set(Symbol symbol, int64_t value) {
  if (symbol >= std::ssize(values_)) values_.resize(symbol + 1);
  if (values_[symbol] && values_[symbol] != value) sums_.clear();
  values_[symbol] = value;
}

SizeValues SizeValues::numbers() const {
  SizeValues copy;
  copy.values_ = values_;
  return copy;
}

bool SizeValues::knows(const Size& size) const {
  return std::ranges::all_of(size.symbols(), [&](Symbol symbol) {
    return symbol < std::ssize(values_) && values_[symbol].has_value();
  });
}

std::vector<int64_t> SizeValues::operator()(const Sizes& sizes) {
  std::vector<int64_t> result(sizes.size());
  for (size_t i = 0; i < sizes.size(); ++i) result[i] = (*this)(sizes[i]);
  return result;
}

bool SizeValues::holds(const Condition& condition) {
  const int64_t value = (*this)(condition.value);
  return condition.relation == NotNegative ? value >= 0
                                           : (value == 0) == (condition.relation == Zero);
}

// Fixed Sizes do the arithmetic, as they check for overflow.
int64_t SizeValues::compute(const Size& size) {  // NOLINT(misc-no-recursion): of limited depth
  const Polynomial& terms = *size.terms();
  auto known = sums_.find(terms.fingerprint);
  if (known == sums_.end()) {
    Size sum;
    for (const auto& [coefficient, factors] : terms.monomials) {
      Size product = coefficient;
      for (const FactorPtr& factor : factors) product *= compute(*factor);
      sum += product;
    }
    known = sums_.emplace(terms.fingerprint, sum.constant()).first;
  }
  return size.constant() == 0 ? known->second : (Size(known->second) + size.constant()).constant();
}

Size SizeValues::compute(const Factor& factor) {  // NOLINT(misc-no-recursion)
  if (factor.kind == Factor::Kind::Named) return at(factor.symbol);
  Sizes arguments = factor.arguments;
  for (Size& argument : arguments) argument = (*this)(argument);
  return apply_factor(factor.kind, arguments, factor.scale);
}

}  // namespace dmlx
