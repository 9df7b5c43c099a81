// TAKEN indices and updates [outer, TAKEN, INNER], into the output [outer, LENGTH, INNER].

#ifdef MERGE
// Swaps the merged element into the Word that holds it, until no other thread has got in between.
void update(int target, Value value) {
  let address = arguments.output + Address(target) * Address(Input.BYTES);
  let byte = int(address) & (Word.BYTES - 1);
  let word = (Atomic<Word.Stored>*)(address - Address(byte));
  var seen = word->load();
  while (true) {
    let old = Input.Stored(seen >> 8 * byte);
    let change = old ^ Input.encode(MERGE(Input.decode(old), value));
    let found = word->compareExchange(seen, seen ^ Word.Stored(change) << 8 * byte);
    if (found == seen) break;
    seen = found;
  }
}
#else
void update(int target, Value value) { store<Input>(arguments.output, target, value); }
#endif

KERNEL {
  let position = group_index(group) * THREADS + int(local);
  if (position >= arguments.count) return;
  let slice = quotient(position, INNER);
  let index = clamp_index(load<Index>(arguments.operands[0], modulo(slice, TAKEN)), LENGTH);
  let target = (quotient(slice, TAKEN) * LENGTH + index) * INNER + modulo(position, INNER);
  update(target, load<Input>(arguments.operands[1], position));
}
