// The running MERGE of x [outer, LENGTH, INNER]. A thread scans one of PARTS parts of SPAN
// elements, starting from the scan of the parts' totals, [outer, PARTS, INNER].

KERNEL {
  let item = group_index(group) * THREADS + int(local);
  if (item >= arguments.count) return;
  let part = modulo(quotient(item, INNER), PARTS);
  let first = (quotient(item, INNER * PARTS) * LENGTH + part * SPAN) * INNER + modulo(item, INNER);
  var total = load<Input>(arguments.operands[0], first);
  if (part > 0) total = MERGE(load<Total>(arguments.operands[1], item - INNER), total);
  store<Input>(arguments.output, first, total);
  for (int i = 1; i < min(SPAN, LENGTH - part * SPAN); ++i) {
    total = MERGE(total, load<Input>(arguments.operands[0], first + i * INNER));
    store<Input>(arguments.output, first + i * INNER, total);
  }
}
