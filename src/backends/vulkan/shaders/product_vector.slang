// A product with few rows (TILE_M), which takes as long as reading b does. TEAM threads share a
// column, and cover TILE_K of it in a step.

KERNEL {
  let tile = Tile(group_index(group));
  let thread = thread_index(local);
  let j = quotient(thread, TEAM);
  let member = modulo(thread, TEAM);
  Value4 sums[TILE_M];
  [unroll] for (int i = 0; i < TILE_M; ++i) sums[i] = Value4(0);
  let loaded = tile.load_at(member, j);

  for (int start = tile.first_k(); start < tile.end_k(); start += TILE_K) {
    [unroll] for (int run = 0; run < TILE_K / 4; run += TEAM) {
      let k = start + (run + member) * 4;
      let b = decode4<Input>(tile.fetch_b(k, j));
      [unroll] for (int i = 0; i < TILE_M; ++i) {
        sums[i] = fma(decode4<Input>(tile.fetch_a(i, k)), b, sums[i]);
      }
    }
  }

  Value own = 0;
  [unroll] for (int i = 0; i < TILE_M; ++i) {
    let sum = team_sum((sums[i].x + sums[i].y) + (sums[i].z + sums[i].w), thread);
    if (i == member) own = sum;
  }
  if (member < TILE_M) tile.store_at(member, j, Value4(own), loaded);
}
