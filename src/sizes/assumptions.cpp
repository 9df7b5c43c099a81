#include "sizes/assumptions.h"

#include <stdexcept>

#include "base/error.h"

namespace dmlx {
namespace {

thread_local Assumptions* current = nullptr;

Assumptions& assumptions() {
  if (current == nullptr) throw std::logic_error("a size that varies has no value here");
  return *current;
}

}  // namespace

Assumptions::Assumptions(SizeValues& hints) : outer_(current), hints_(hints) { current = this; }
Assumptions::~Assumptions() { current = outer_; }

void Assumptions::add(const Condition& guard) {
  const Fingerprint key = guard.value.fingerprint().with(static_cast<int64_t>(guard.relation));
  if (seen_.insert(key).second) guards_.push_back(guard);
}

bool decide(const Condition& condition) {
  if (const std::optional<bool> proven = condition.proven()) return *proven;
  const bool holds = hints().holds(condition);
  assumptions().add(holds ? condition : condition.negated());
  return holds;
}

bool allows(const Condition& condition) {
  return current == nullptr ? condition.proven().value_or(true) : decide(condition);
}

SizeValues& hints() { return assumptions().hints(); }

int64_t hint(const Size& size) { return size.is_fixed() ? size.constant() : hints()(size); }

std::vector<int64_t> hint(const Sizes& sizes) {
  return is_fixed(sizes) ? fixed(sizes) : hints()(sizes);
}

bool operator==(const Size& a, const Size& b) {
  if (identical(a, b)) return true;
  if ((a.is_fixed() && b.is_fixed()) || current == nullptr || hint(a) != hint(b)) return false;
  return decide({a - b, Condition::Relation::Zero});
}

bool operator<=(const Size& a, const Size& b) {
  if (a.is_fixed() && b.is_fixed()) return a.constant() <= b.constant();
  return decide({b - a, Condition::Relation::NotNegative});
}

}  // namespace dmlx
