// One pass of a stable merge sort of the indices of x [outer, LENGTH, INNER]. Each thread finds its
// element's place: in the first pass by counting through its run of RUN elements, and in later ones
// by a binary search of the neighbouring run.

// A total order, since ties go to the lower index.
bool precedes(Value a, int a_index, Value b, int b_index) {
  let a_is_nan = a != a;
  let b_is_nan = b != b;
  if (a == b || a_is_nan && b_is_nan) return a_index < b_index;
  return (a < b || b_is_nan) != (DESCENDING != 0);
}

Value key(int row, int index) { return load<Input>(arguments.operands[0], row + index * INNER); }
int sorted(int row, int at) { return int(load<Int64>(arguments.operands[1], row + at * INNER)); }

KERNEL {
  let position = group_index(group) * THREADS + int(local);
  if (position >= arguments.count) return;
  let at = modulo(quotient(position, INNER), LENGTH);
  let row = position - at * INNER;
  let start = at - modulo(at, RUN);
  let index = MERGES != 0 ? sorted(row, at) : at;
  let own = key(row, index);
  var place = start;
  if (MERGES != 0) {
    let neighbour = start ^ RUN;
    var low = neighbour;
    var high = neighbour + min(RUN, LENGTH - neighbour);
    while (low < high) {
      let middle = low + (high - low) / 2;
      let other = sorted(row, middle);
      if (precedes(key(row, other), other, own, index)) low = middle + 1; else high = middle;
    }
    place = min(start, neighbour) + (at - start) + (low - neighbour);
  } else {
    for (int other = start; other < min(start + RUN, LENGTH); ++other) {
      place += int(precedes(key(row, other), other, own, index));
    }
  }
  store<Int64>(arguments.output, row + place * INNER, index);
}
