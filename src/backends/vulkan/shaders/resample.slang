// x [outer, LENGTH, INNER] to [outer, TAKEN, INNER], by indices and weights [TAPS, TAKEN].

KERNEL {
  let run = group_index(group) * THREADS + int(local);
  if (run >= arguments.count) return;
  let position = run * LANES;
  let slice = quotient(position, INNER);
  let start = quotient(slice, TAKEN) * LENGTH * INNER + modulo(position, INNER);
  var total = Value4(0);
  [unroll] for (int tap = 0; tap < TAPS; ++tap) {
    let at = tap * TAKEN + modulo(slice, TAKEN);
    let source = start + clamp_index(load<Index>(arguments.operands[1], at), LENGTH) * INNER;
    let term = load_lanes<Input>(arguments.operands[0], source, LANES) *
               load<Float32>(arguments.operands[2], at);
    total = tap == 0 ? term : total + term;
  }
  finish(position, total, load_terms(position));
}
