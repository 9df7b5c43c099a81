// A size that may vary from call to call: an integer, or an expression over named sizes.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/fingerprint.h"

namespace dmlx {

using Symbol = int32_t;  // numbers a graph's named sizes from 0

struct Bounds {
  double low;
  double high;
};

struct Polynomial;

// Immutable, and kept as a sum of products in one canonical form, so that equal expressions are
// mostly found equal. Arithmetic that leaves 64 bits throws ErrorKind::Shape.
class Size {
 public:
  Size(int64_t value = 0) : constant_(value) {}  // NOLINT(google-explicit-constructor)
  Size(int64_t constant, std::shared_ptr<const Polynomial> terms)
      : constant_(constant), terms_(std::move(terms)) {}
  static Size named(Symbol symbol, std::string name, Bounds bounds);

  bool is_fixed() const { return terms_ == nullptr; }
  int64_t fixed() const;                 // a logic error unless `is_fixed`
  std::optional<Symbol> symbol() const;  // if it is one name and nothing more
  std::span<const Symbol> symbols() const;
  Bounds bounds() const;
  Fingerprint fingerprint() const;

  int64_t constant() const { return constant_; }
  const std::shared_ptr<const Polynomial>& terms() const { return terms_; }

 private:
  int64_t constant_;
  std::shared_ptr<const Polynomial> terms_;
};

using Sizes = std::vector<Size>;

Size operator+(const Size& a, const Size& b);
Size operator-(const Size& a, const Size& b);
Size operator*(const Size& a, const Size& b);
Size operator/(const Size& a, const Size& b);  // rounds down; dividing by 0 gives 0
Size operator%(const Size& a, const Size& b);
inline Size operator-(const Size& a) { return 0 - a; }
inline Size& operator+=(Size& a, const Size& b) { return a = a + b; }
inline Size& operator-=(Size& a, const Size& b) { return a = a - b; }
inline Size& operator*=(Size& a, const Size& b) { return a = a * b; }
inline Size& operator/=(Size& a, const Size& b) { return a = a / b; }
inline Size ceil_div(const Size& a, const Size& b) { return (a + b - 1) / b; }
inline Size round_up(const Size& a, const Size& b) { return ceil_div(a, b) * b; }
Size minimum(const Size& a, const Size& b);
Size maximum(const Size& a, const Size& b);
// What two axes broadcast to: the one that is not 1. It does not check that they can.
Size stretched(const Size& a, const Size& b);
// The product in double precision, rounded down, as resizing by a factor computes it.
Size scaled(const Size& a, double factor);

// These two are true only if it is so whatever the names stand for.
bool identical(const Size& a, const Size& b);
bool divides(const Size& divisor, const Size& value);

inline Sizes to_sizes(const std::vector<int64_t>& values) { return {values.begin(), values.end()}; }
bool is_fixed(const Sizes& sizes);
std::vector<int64_t> fixed(const Sizes& sizes);

std::string to_text(const Size& size);
std::string to_text(const Sizes& sizes);  // as a Python tuple

// What a polynomial's products are made of.
struct Factor {
  enum class Kind : uint8_t { Named, Quotient, Minimum, Maximum, Stretched, Scaled };

  Kind kind;
  Sizes arguments = {};
  Symbol symbol = 0;      // Named
  std::string name = {};  // Named
  double scale = 1;       // Scaled
  Bounds bounds = {};
  Fingerprint fingerprint = {};
  int depth = 0;
};

using FactorPtr = std::shared_ptr<const Factor>;

struct Monomial {
  int64_t coefficient;
  std::vector<FactorPtr> factors;  // in a fixed order
};

struct Polynomial {
  std::vector<Monomial> monomials;   // none is constant; the highest degree comes first
  std::vector<Symbol> symbols = {};  // ascending
  Bounds bounds = {};
  Fingerprint fingerprint = {};
  int depth = 0;
};

// A factor of any kind but Named over other arguments, simplified.
Size apply_factor(Factor::Kind kind, const Sizes& arguments, double scale);

}  // namespace dmlx
