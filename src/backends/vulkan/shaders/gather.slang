// x [outer, LENGTH, INNER] and TAKEN indices, to [outer, TAKEN, INNER].

KERNEL {
  let run = group_index(group) * THREADS + int(local);
  if (run >= arguments.count) return;
  let position = run * LANES;
  let slice = quotient(position, INNER);
  let index = clamp_index(load<Index>(arguments.operands[1], modulo(slice, TAKEN)), LENGTH);
  let source = (quotient(slice, TAKEN) * LENGTH + index) * INNER + modulo(position, INNER);
  finish(position, load_lanes<Input>(arguments.operands[0], source, LANES), load_terms(position));
}
