// x [outer, LENGTH, INNER] to [outer, PARTS, INNER], where a part covers SPAN elements and is
// shared by TEAM threads. With MERGE the result is a value, divided by DIVISOR. Without, it is the
// index of the first extreme; a later pass takes the earlier one's indices as its candidates, in
// an x that is SOURCE_LENGTH long.

struct Partial {
  Value value;
  int index;  // negative while there is no value
};

groupshared Partial partials[THREADS];

Partial element(int outer, int at, int inner) {
  var index = at;
#ifndef MERGE
  if (SOURCE_LENGTH != LENGTH) {
    index = int(load<Int64>(arguments.operands[1], (outer * LENGTH + at) * INNER + inner));
  }
#endif
  let source = (outer * SOURCE_LENGTH + index) * INNER + inner;
  return { load<Input>(arguments.operands[0], source), index };
}

Partial merged(Partial a, Partial b) {
#ifdef MERGE
  return { MERGE(a.value, b.value), a.index };
#else
  let a_is_nan = a.value != a.value;
  let b_is_nan = b.value != b.value;
  if (a.value == b.value || a_is_nan && b_is_nan) return a.index < b.index ? a : b;
  return a_is_nan || (LARGEST != 0 ? a.value > b.value : a.value < b.value) ? a : b;
#endif
}

KERNEL {
  // Neighbouring threads read neighbouring elements.
  let thread = int(local);
  let teams = quotient(THREADS, TEAM);
  let member = INNER == 1 ? modulo(thread, TEAM) : quotient(thread, teams);
  let team = INNER == 1 ? quotient(thread, TEAM) : modulo(thread, teams);
  let position = group_index(group) * teams + team;
  let inner = modulo(position, INNER);
  let outer = quotient(position, INNER * PARTS);
  let first = modulo(quotient(position, INNER), PARTS) * SPAN + member;
  let end = min(first - member + SPAN, LENGTH);

  Partial own = { Value(0), -1 };
  if (position < arguments.count && first < end) {
    own = element(outer, first, inner);
    var at = first + TEAM;
    for (; at + 3 * TEAM < end; at += 4 * TEAM) {
      let front = merged(element(outer, at, inner), element(outer, at + TEAM, inner));
      let back = merged(element(outer, at + 2 * TEAM, inner), element(outer, at + 3 * TEAM, inner));
      own = merged(own, merged(front, back));
    }
    for (; at < end; at += TEAM) own = merged(own, element(outer, at, inner));
  }
  for (int distance = TEAM / 2; distance > 0; distance /= 2) {
    if (member >= distance && member < 2 * distance) partials[thread] = own;
    barrier();
    if (member < distance) {
      let other = partials[thread + distance * (INNER == 1 ? 1 : teams)];
      if (other.index >= 0) own = merged(own, other);
    }
  }
  if (member != 0 || position >= arguments.count) return;
#ifdef MERGE
#if AVERAGES
  own.value = op_divide(own.value, Value(DIVISOR));
#endif
  finish(position, Value4(own.value), load_terms(position));
#else
  store<Int64>(arguments.output, position, own.index);
#endif
}
