// Joins what the splits of decoding.slang found. TEAM threads share four of a row's results.

KERNEL {
  let thread = thread_index(local);
  let own_item = group_index(group) * (THREADS / TEAM) + quotient(thread, TEAM);
  let item = min(own_item, arguments.count - 1);
  let row = quotient(item * 4, VALUE_SIZE);
  let column = modulo(item * 4, VALUE_SIZE);
  Partial all = {};
  for (int split = modulo(thread, TEAM); split < SPLITS; split += TEAM) {
    let line = partial_line(row, split);
    let sums = load_lanes<Float32>(arguments.operands[0], line + column, 4);
    let scores = load_lanes<Float32>(arguments.operands[0], line + VALUE_SIZE, 4);
    all.raise(max(all.largest, scores.x));
    all.add({sums, scores.x, scores.y});
  }
  all.raise(team_max(all.largest, thread));
  all.total = team_sum(all.total, thread);
  [ForceUnroll] for (int lane = 0; lane < 4; ++lane) {
    all.sums[lane] = team_sum(all.sums[lane], thread);
  }
  if (own_item == item && modulo(thread, TEAM) == 0) all.store_results(row, column);
}
