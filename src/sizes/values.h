// The numbers that the named sizes stand for in one call, and conditions on them.
#pragma once

#include <unordered_map>

#include "sizes/size.h"

namespace dmlx {

// `value` compared with 0.
struct Condition {
  enum class Relation : uint8_t { Zero, NotZero, NotNegative };

  Size value;
  Relation relation;

  Condition negated() const;
  std::optional<bool> proven() const;  // if the bounds of its names decide it
};

std::string to_text(const Condition& condition);

class SizeValues {
 public:
  void set(Symbol symbol, int64_t value);
  bool knows(const Size& size) const;
  SizeValues numbers() const;  // a copy without the sums worked out so far
  int64_t at(Symbol symbol) const { return values_.at(symbol).value(); }

  int64_t operator()(const Size& size) { return size.is_fixed() ? size.constant() : compute(size); }
  std::vector<int64_t> operator()(const Sizes& sizes);
  bool holds(const Condition& condition);

 private:
  struct Hash {
    size_t operator()(const Fingerprint& key) const { return key.low; }
  };

  int64_t compute(const Size& size);
  Size compute(const Factor& factor);

  std::vector<std::optional<int64_t>> values_;
  std::unordered_map<Fingerprint, int64_t, Hash> sums_;
};

}  // namespace dmlx
