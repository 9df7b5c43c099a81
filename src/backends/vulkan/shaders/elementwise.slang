// The formula alone, over `count` runs of LANES elements.

KERNEL {
  let run = group_index(group) * THREADS + int(local);
  if (run < arguments.count) finish(run * LANES, Value4(0), load_terms(run * LANES));
}
