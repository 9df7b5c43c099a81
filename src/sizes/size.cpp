#include "sizes/size.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <stdexcept>
#include <tuple>

#include "base/error.h"

namespace dmlx {
namespace {

using Kind = Factor::Kind;
using Monomials = std::vector<Monomial>;

// Evaluating recurses through the factors, and multiplying out can double the products each time.
constexpr int kMaxDepth = 200;
constexpr size_t kMaxMonomials = 4096;
constexpr size_t kLongestText = 160;

void check_range(bool overflowed) {
  require(!overflowed, ErrorKind::Shape, "a size is past the limit of 64 bits");
}

int64_t add(int64_t a, int64_t b) {
  check_range(__builtin_add_overflow(a, b, &a));
  return a;
}

int64_t multiply(int64_t a, int64_t b) {
  check_range(__builtin_mul_overflow(a, b, &a));
  return a;
}

int64_t floor_divide(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return multiply(a, b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

Bounds times(Bounds a, Bounds b) {
  const auto product = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  const auto [low, high] = std::minmax({product(a.low, b.low), product(a.low, b.high),
                                        product(a.high, b.low), product(a.high, b.high)});
  return {low, high};
}

// Names come first, in the order that they were given, so that formulas print as one would expect.
bool factor_precedes(const FactorPtr& a, const FactorPtr& b) {
  return std::tie(a->kind, a->symbol, a->fingerprint) <
         std::tie(b->kind, b->symbol, b->fingerprint);
}

// By degree and then by factors, an order that multiplying keeps and long division needs.
bool precedes(const Monomial& a, const Monomial& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() > b.factors.size();
  return std::ranges::lexicographical_compare(a.factors, b.factors, factor_precedes);
}

Monomials monomials_of(const Size& size) {
  Monomials all = size.is_fixed() ? Monomials{} : size.terms()->monomials;
  if (size.constant() != 0) all.push_back({size.constant(), {}});
  return all;
}

void summarize(Polynomial& sum) {
  for (const Monomial& monomial : sum.monomials) {
    const auto coefficient = static_cast<double>(monomial.coefficient);
    Bounds bounds{coefficient, coefficient};
    sum.fingerprint = sum.fingerprint.with(monomial.coefficient).with(std::ssize(monomial.factors));
    for (const FactorPtr& factor : monomial.factors) {
      bounds = times(bounds, factor->bounds);
      sum.fingerprint = sum.fingerprint.with(factor->fingerprint);
      sum.depth = std::max(sum.depth, factor->depth);
      if (factor->kind == Kind::Named) sum.symbols.push_back(factor->symbol);
      for (const Size& argument : factor->arguments) {
        std::ranges::copy(argument.symbols(), std::back_inserter(sum.symbols));
      }
    }
    sum.bounds = {sum.bounds.low + bounds.low, sum.bounds.high + bounds.high};
  }
  std::ranges::sort(sum.symbols);
  sum.symbols.erase(std::ranges::unique(sum.symbols).begin(), sum.symbols.end());
}

Size sum_of(Monomials monomials) {
  std::ranges::sort(monomials, precedes);
  Polynomial sum;
  int64_t constant = 0;
  for (Monomial& next : monomials) {
    if (next.factors.empty()) {
      constant = add(constant, next.coefficient);
    } else if (!sum.monomials.empty() && !precedes(sum.monomials.back(), next)) {
      sum.monomials.back().coefficient = add(sum.monomials.back().coefficient, next.coefficient);
    } else {
      sum.monomials.push_back(std::move(next));
    }
  }
  std::erase_if(sum.monomials, [](const Monomial& one) { return one.coefficient == 0; });
  if (sum.monomials.empty()) return constant;
  summarize(sum);
  require(sum.depth <= kMaxDepth && sum.monomials.size() <= kMaxMonomials, ErrorKind::Unsupported,
          "a size's formula is past the limit of {} levels or {} terms", kMaxDepth, kMaxMonomials);
  return {constant, std::make_shared<const Polynomial>(std::move(sum))};
}

Size size_of(Factor factor) {
  if (factor.bounds.low == factor.bounds.high && std::abs(factor.bounds.low) < 0x1p53) {
    return static_cast<int64_t>(factor.bounds.low);
  }
  factor.fingerprint = Fingerprint{}
                           .with(static_cast<int64_t>(factor.kind))
                           .with(factor.symbol)
                           .with(std::bit_cast<int64_t>(factor.scale));
  for (const Size& argument : factor.arguments) {
    factor.fingerprint = factor.fingerprint.with(argument.fingerprint());
    if (!argument.is_fixed()) factor.depth = std::max(factor.depth, argument.terms()->depth + 1);
  }
  return sum_of({{1, {std::make_shared<const Factor>(std::move(factor))}}});
}

// The factor that the size is, apart from its constant.
const Factor* lone_factor(const Size& size, Kind kind) {
  if (size.is_fixed() || size.terms()->monomials.size() != 1) return nullptr;
  const auto& [coefficient, factors] = size.terms()->monomials[0];
  const bool is_lone = coefficient == 1 && factors.size() == 1 && factors[0]->kind == kind;
  return is_lone ? factors[0].get() : nullptr;
}

std::optional<Size> exact_quotient(Size rest, const Size& divisor) {
  const Monomials divisors = monomials_of(divisor);
  if (divisors.empty()) return std::nullopt;
  const Monomial& lead = divisors[0];
  Size quotient;
  while (!identical(rest, 0)) {
    const Monomial top = monomials_of(rest)[0];
    Monomial part{floor_divide(top.coefficient, lead.coefficient), {}};
    if (multiply(part.coefficient, lead.coefficient) != top.coefficient ||
        !std::ranges::includes(top.factors, lead.factors, factor_precedes)) {
      return std::nullopt;
    }
    std::ranges::set_difference(top.factors, lead.factors, std::back_inserter(part.factors),
                                factor_precedes);
    const Size term = sum_of({part});
    quotient += term;
    rest -= term * divisor;
  }
  return quotient;
}

// Whole multiples leave the quotient, and quotients of quotients merge, so that the height of an
// image after any number of strided layers is still (h + a) / b.
Size quotient_by_number(const Size& value, int64_t divisor) {  // NOLINT(misc-no-recursion)
  Monomials whole = {{floor_divide(value.constant(), divisor), {}}};
  Monomials parts;
  int64_t common = divisor;
  for (const Monomial& monomial : value.terms()->monomials) {
    if (monomial.coefficient % divisor == 0) {
      whole.push_back({monomial.coefficient / divisor, monomial.factors});
    } else {
      common = std::gcd(common, monomial.coefficient % divisor);
      parts.push_back(monomial);
    }
  }
  if (parts.empty()) return sum_of(whole);
  for (Monomial& part : parts) part.coefficient /= common;
  const Size rest = sum_of(parts) + (Size(value.constant()) % divisor).constant() / common;
  divisor /= common;
  const Factor* inner = lone_factor(rest, Kind::Quotient);
  if (inner != nullptr && inner->arguments[1].is_fixed()) {
    const Size& first = inner->arguments[1];
    return sum_of(whole) + (inner->arguments[0] + rest.constant() * first) / (first * divisor);
  }
  const auto share = [&](double x) { return std::floor(x / static_cast<double>(divisor)); };
  return sum_of(whole) + size_of({.kind = Kind::Quotient,
                                  .arguments = {rest, divisor},
                                  .bounds = {share(rest.bounds().low), share(rest.bounds().high)}});
}

// Subtracts the terms alone, as a bound at the end of 64 bits must not overflow.
bool never_exceeds(const Size& a, const Size& b) {
  const double most = (Size(0, a.terms()) - Size(0, b.terms())).bounds().high;
  if (most == 0) return a.constant() <= b.constant();
  return most <= static_cast<double>(b.constant()) - static_cast<double>(a.constant());
}

// Whether `kept` alone gives the result of this kind over both.
bool absorbs(Kind kind, const Size& kept, const Size& other) {
  if (kind == Kind::Minimum) return never_exceeds(kept, other);
  if (kind == Kind::Maximum) return never_exceeds(other, kept);
  return identical(kept, other) || identical(other, 1) || (kept.is_fixed() && !identical(kept, 1));
}

// A minimum, a maximum or a broadcast, which take any number of arguments in any order.
Size choice_of(Kind kind, const Size& a, const Size& b) {
  Sizes kept;
  const auto include = [&](const Size& next) {
    if (std::ranges::any_of(kept, [&](const Size& x) { return absorbs(kind, x, next); })) return;
    std::erase_if(kept, [&](const Size& x) { return absorbs(kind, next, x); });
    kept.push_back(next);
  };
  for (const Size& size : {a, b}) {
    const Factor* inner = size.constant() == 0 ? lone_factor(size, kind) : nullptr;
    std::ranges::for_each(inner != nullptr ? inner->arguments : Sizes{size}, include);
  }
  if (kept.size() == 1) return kept[0];
  std::ranges::sort(kept, {}, &Size::fingerprint);
  Bounds bounds = kept[0].bounds();
  for (const Size& size : kept) {
    const auto [low, high] = size.bounds();
    bounds.low = kind == Kind::Maximum ? std::max(bounds.low, low) : std::min(bounds.low, low);
    bounds.high = kind == Kind::Minimum ? std::min(bounds.high, high) : std::max(bounds.high, high);
  }
  return size_of({.kind = kind, .arguments = std::move(kept), .bounds = bounds});
}

void append_text(std::string& out, const Size& size);

void append_text(std::string& out, const Factor& factor) {  // NOLINT(misc-no-recursion)
  static constexpr const char* kNames[] = {"", "div", "min", "max", "broadcast", "scale"};
  if (factor.kind == Kind::Named) {
    out += factor.name;
    return;
  }
  out += kNames[static_cast<int>(factor.kind)];
  for (const Size& argument : factor.arguments) {
    out += &argument == factor.arguments.data() ? "(" : ", ";
    append_text(out, argument);
  }
  out += factor.kind == Kind::Scaled ? text(", {})", factor.scale) : ")";
}

void append_text(std::string& out, const Size& size) {  // NOLINT(misc-no-recursion)
  if (identical(size, 0)) out += '0';
  Monomials monomials = monomials_of(size);
  std::ranges::stable_partition(monomials, [](const Monomial& m) { return m.coefficient > 0; });
  for (const auto& [coefficient, factors] : monomials) {
    if (out.size() > kLongestText) return;
    const bool is_first = &coefficient == &monomials[0].coefficient;
    out += coefficient < 0 ? (is_first ? "-" : " - ") : (is_first ? "" : " + ");
    const std::string digits = to_text(coefficient).substr(coefficient < 0 ? 1 : 0);
    if (factors.empty() || digits != "1") out += digits + (factors.empty() ? "" : "*");
    for (const FactorPtr& factor : factors) {
      if (&factor != factors.data()) out += '*';
      append_text(out, *factor);
    }
  }
}

}  // namespace

Size Size::named(Symbol symbol, std::string name, Bounds bounds) {
  return size_of(
      {.kind = Kind::Named, .symbol = symbol, .name = std::move(name), .bounds = bounds});
}

int64_t Size::fixed() const {
  if (!is_fixed()) throw std::logic_error(text("the size {} is not fixed", *this));
  return constant_;
}

std::optional<Symbol> Size::symbol() const {
  const Factor* name = constant_ == 0 ? lone_factor(*this, Kind::Named) : nullptr;
  return name != nullptr ? std::optional(name->symbol) : std::nullopt;
}

std::span<const Symbol> Size::symbols() const {
  return is_fixed() ? std::span<const Symbol>() : terms_->symbols;
}

Bounds Size::bounds() const {
  const Bounds varying = is_fixed() ? Bounds{0, 0} : terms_->bounds;
  const auto constant = static_cast<double>(constant_);
  return {varying.low + constant, varying.high + constant};
}

Fingerprint Size::fingerprint() const {
  return (is_fixed() ? Fingerprint{} : terms_->fingerprint).with(constant_);
}

Size operator+(const Size& a, const Size& b) {
  if (a.is_fixed() || b.is_fixed()) {
    return {add(a.constant(), b.constant()), a.is_fixed() ? b.terms() : a.terms()};
  }
  Monomials all = monomials_of(a);
  std::ranges::move(monomials_of(b), std::back_inserter(all));
  return sum_of(std::move(all));
}

Size operator-(const Size& a, const Size& b) { return a + b * -1; }

Size operator*(const Size& a, const Size& b) {
  if (a.is_fixed() && b.is_fixed()) return multiply(a.constant(), b.constant());
  if (identical(a, 1) || identical(b, 1)) return identical(a, 1) ? b : a;
  Monomials products;
  const Monomials others = monomials_of(b);
  for (const Monomial& left : monomials_of(a)) {
    for (const Monomial& right : others) {
      Monomial product{multiply(left.coefficient, right.coefficient), {}};
      std::ranges::merge(left.factors, right.factors, std::back_inserter(product.factors),
                         factor_precedes);
      products.push_back(std::move(product));
    }
  }
  return sum_of(std::move(products));
}

Size operator/(const Size& a, const Size& b) {  // NOLINT(misc-no-recursion)
  if (b.is_fixed()) {
    if (a.is_fixed() || b.constant() == 0) return floor_divide(a.constant(), b.constant());
    return b.constant() < 0 ? -a / -b : quotient_by_number(a, b.constant());
  }
  if (const std::optional<Size> exact = exact_quotient(a, b)) return *exact;
  const double most = std::max(-a.bounds().low, a.bounds().high);
  const bool is_natural = a.bounds().low >= 0 && b.bounds().low >= 0;
  return size_of(
      {.kind = Kind::Quotient, .arguments = {a, b}, .bounds = {is_natural ? 0 : -most, most}});
}

Size operator%(const Size& a, const Size& b) { return a - a / b * b; }  // NOLINT(misc-no-recursion)

Size minimum(const Size& a, const Size& b) {
  if (a.is_fixed() && b.is_fixed()) return std::min(a.constant(), b.constant());
  return choice_of(Kind::Minimum, a, b);
}

Size maximum(const Size& a, const Size& b) {
  if (a.is_fixed() && b.is_fixed()) return std::max(a.constant(), b.constant());
  return choice_of(Kind::Maximum, a, b);
}

Size stretched(const Size& a, const Size& b) {
  if (a.is_fixed() && b.is_fixed()) return a.constant() == 1 ? b : a;
  return choice_of(Kind::Stretched, a, b);
}

Size scaled(const Size& a, double factor) {
  if (a.is_fixed()) {
    const double product = std::floor(static_cast<double>(a.constant()) * factor);
    check_range(!(std::abs(product) < 0x1p63));
    return static_cast<int64_t>(product);
  }
  // With a few binary places, the product is exact.
  constexpr int64_t kPlaces = 256;
  if (const double whole = factor * kPlaces; whole == std::floor(whole) && std::abs(factor) < 1e6) {
    return a * static_cast<int64_t>(whole) / kPlaces;
  }
  const Bounds bounds = times(a.bounds(), {factor, factor});
  return size_of({.kind = Kind::Scaled,
                  .arguments = {a},
                  .scale = factor,
                  .bounds = {std::floor(bounds.low), std::floor(bounds.high)}});
}

Size apply_factor(Kind kind, const Sizes& arguments, double scale) {
  const auto fold = [&](Size (*combine)(const Size&, const Size&)) {
    return std::accumulate(arguments.begin() + 1, arguments.end(), arguments[0], combine);
  };
  switch (kind) {
    case Kind::Quotient:
      return arguments.at(0) / arguments.at(1);
    case Kind::Minimum:
      return fold(minimum);
    case Kind::Maximum:
      return fold(maximum);
    case Kind::Stretched:
      return fold(stretched);
    case Kind::Scaled:
      return scaled(arguments[0], scale);
    case Kind::Named:
      break;
  }
  throw std::logic_error("a name has no arguments");
}

bool identical(const Size& a, const Size& b) {
  return a.constant() == b.constant() &&
         (a.terms() == b.terms() ||
          (a.terms() && b.terms() && a.terms()->fingerprint == b.terms()->fingerprint));
}

bool divides(const Size& divisor, const Size& value) {
  if (divisor.is_fixed() && value.is_fixed()) return identical(value % divisor, 0);
  return exact_quotient(value, divisor).has_value();
}

bool is_fixed(const Sizes& sizes) { return std::ranges::all_of(sizes, &Size::is_fixed); }

std::vector<int64_t> fixed(const Sizes& sizes) {
  std::vector<int64_t> values(sizes.size());
  std::ranges::transform(sizes, values.begin(), &Size::fixed);
  return values;
}

std::string to_text(const Size& size) {
  if (size.is_fixed()) return to_text(size.constant());
  std::string out;
  append_text(out, size);
  return out.size() > kLongestText ? out + "..." : out;
}

std::string to_text(const Sizes& sizes) {
  std::string items;
  for (const Size& size : sizes) items += (items.empty() ? "" : ", ") + to_text(size);
  return "(" + items + (sizes.size() == 1 ? ",)" : ")");
}

}  // namespace dmlx
