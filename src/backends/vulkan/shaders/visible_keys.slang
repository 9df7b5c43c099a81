// For each batch of a mask: the first key that any query sees, and the one after the last.

groupshared Atomic<int> span[2];

KERNEL {
  let batch = group_index(group);
  if (local < 2) span[local].store(local == 0 ? KEY_COUNT : 0);
  barrier();
  var own = int2(KEY_COUNT, 0);
  for (int row = 0; row < HEADS * QUERY_COUNT; ++row) {
    let start = batch * MASK_0 + modulo(row, HEADS) * MASK_1 + quotient(row, HEADS) * MASK_2;
    for (int first = int(local); first < KEY_COUNT; first += 8 * THREADS) {
      [ForceUnroll] for (int ahead = 0; ahead < 8; ++ahead) {
        let key = min(first + ahead * THREADS, KEY_COUNT - 1);
        let added = load<Input>(arguments.operands[0], start + key * MASK_3);
        if (asuint(added) != 0xff800000) own = int2(min(own.x, key), max(own.y, key + 1));
      }
    }
  }
  span[0].min(own.x);
  span[1].max(own.y);
  barrier();
  if (local < 2) store<Int32>(arguments.output, batch * 2 + int(local), span[local].load());
}
