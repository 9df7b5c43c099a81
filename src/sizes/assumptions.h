// Comparing sizes while a graph is compiled for many of them at once.
//
// The passes work on one call's values, the hints. Whatever they learn from those by comparing is
// kept as a guard, and the result serves every later call for which all the guards hold.
#pragma once

#include <set>

#include "sizes/values.h"

namespace dmlx {

// Collects the guards of the calling thread, for as long as it lives.
class Assumptions {
 public:
  explicit Assumptions(SizeValues& hints);
  ~Assumptions();
  Assumptions(const Assumptions&) = delete;
  Assumptions& operator=(const Assumptions&) = delete;

  SizeValues& hints() { return hints_; }
  void add(const Condition& guard);
  const std::vector<Condition>& guards() const { return guards_; }

 private:
  Assumptions* outer_;
  SizeValues& hints_;
  std::vector<Condition> guards_;
  std::set<Fingerprint> seen_;
};

// The answer for the hints, which becomes a guard. Without Assumptions it must be provable.
bool decide(const Condition& condition);
// For checking that a node is valid. Without Assumptions, what cannot be disproved passes: the node
// is checked again when it is compiled.
bool allows(const Condition& condition);
inline bool allows_equal(const Size& a, const Size& b) {
  return identical(a, b) || allows({a - b, Condition::Relation::Zero});
}
inline bool allows_at_most(const Size& a, const Size& b) {
  return allows({b - a, Condition::Relation::NotNegative});
}

// For a choice that changes only the speed. It leaves no guard.
SizeValues& hints();
int64_t hint(const Size& size);
inline int64_t hint(int64_t size) { return size; }
std::vector<int64_t> hint(const Sizes& sizes);

// True means equal in every call that the result will serve. False means only "not known to be
// equal", and leaves no guard, so that a length which happens to equal a width needs no compile of
// its own. Code must thus be right for equal sizes on either branch; to test for 0, use `<= 0`.
bool operator==(const Size& a, const Size& b);
bool operator<=(const Size& a, const Size& b);
inline bool operator>=(const Size& a, const Size& b) { return b <= a; }
inline bool operator<(const Size& a, const Size& b) { return !(b <= a); }
inline bool operator>(const Size& a, const Size& b) { return !(a <= b); }

}  // namespace dmlx
