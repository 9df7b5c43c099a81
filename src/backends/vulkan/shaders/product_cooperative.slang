// A tiled float16 product on matrix units. Subgroups form a grid of SUBGROUPS_M by SUBGROUPS_N by
// SUBGROUPS_K; the last axis shares out each slab of TILE_K, which keeps a small product busy.
// While one slab is multiplied from shared memory, the next is on its way into registers.

static const int FRAGMENTS_M = TILE_M / SUBGROUPS_M / FRAGMENT_M;
static const int FRAGMENTS_N = TILE_N / SUBGROUPS_N / FRAGMENT_N;
static const int DEPTH = TILE_K / 8;
static const int A_PITCH = DEPTH + 1;  // odd, so that neighbouring rows fall in different banks
static const int B_WIDTH = B_ALONG_N * (TILE_N / 8) + (1 - B_ALONG_N) * DEPTH;
static const int B_PITCH = B_WIDTH + 1;
static const int B_START = TILE_M * A_PITCH;
static const int A_SLOTS = SLOTS(TILE_M * DEPTH);
static const int B_SLOTS = SLOTS(TILE_N * DEPTH);

static uint4 next_a[A_SLOTS];
static uint4 next_b[B_SLOTS];

uint4 fetch_a_cell(Tile tile, int i, int k) {
  if (A_ALIGNED != 8) return uint4(packed(tile.fetch_a(i, k)), packed(tile.fetch_a(i, k + 4)));
  int offset;
  return tile.find_a(i, k, offset) ? load_cell(tile.a, offset) : uint4(0);
}

uint4 fetch_b_cell(Tile tile, int k, int j) {
  if (B_ALIGNED != 8) {
    let second = tile.fetch_b(k + 4 * (1 - B_ALONG_N), j + 4 * B_ALONG_N);
    return uint4(packed(tile.fetch_b(k, j)), packed(second));
  }
  int offset;
  return tile.find_b(k, j, B_ALONG_N != 0 ? 8 : 1, offset) ? load_cell(tile.b, offset) : uint4(0);
}

void fetch_slab(Tile tile, int k, int thread) {
  EACH_CELL(TILE_M, DEPTH) {
    let at = line_and_place(thread, slot, DEPTH);
    next_a[slot] = fetch_a_cell(tile, at.x, k + at.y * 8);
  }
  EACH_CELL(TILE_N, DEPTH) {
    let at = line_and_place(thread, slot, B_WIDTH) * int2(1, 8);
    let k_and_j = B_ALONG_N != 0 ? at : at.yx;
    next_b[slot] = fetch_b_cell(tile, k + k_and_j.x, k_and_j.y);
  }
}

void share_slab(int thread) {
  EACH_CELL(TILE_M, DEPTH) {
    let at = line_and_place(thread, slot, DEPTH);
    cells[at.x * A_PITCH + at.y] = next_a[slot];
  }
  EACH_CELL(TILE_N, DEPTH) {
    let at = line_and_place(thread, slot, B_WIDTH);
    cells[B_START + at.x * B_PITCH + at.y] = next_b[slot];
  }
}

RightFragment right_fragment(int k, int j) {
  if (B_ALONG_N != 0) {
    return RightFragment.Load<BY_ROWS>(cells, B_START + k * B_PITCH + (j >> 3), B_PITCH);
  }
  return RightFragment.Load<BY_COLUMNS>(cells, B_START + j * B_PITCH + (k >> 3), B_PITCH);
}

// The results leave through shared memory, one band of the tile's rows at a time.
static const int BAND = SUBGROUPS_M * FRAGMENT_M;
static const int BAND_PITCH = TILE_N / 4 + 1;
static const int BAND_SLOTS = SLOTS(BAND * TILE_N / 4);

static Loaded band_terms[BAND_SLOTS];

// Where a thread's run of results lies in a band. Spare threads repeat the last row.
int2 band_place(int thread, int slot, out bool is_own) {
  let at = line_and_place(thread, slot, TILE_N / 4);
  is_own = BAND * TILE_N / 4 % THREADS == 0 || at.x < BAND;
  return int2(is_own ? at.x : BAND - 1, at.y);
}

void load_band_terms(Tile tile, int band, int thread) {
  [unroll] for (int slot = 0; slot < BAND_SLOTS; ++slot) {
    bool is_own;
    let at = band_place(thread, slot, is_own);
    band_terms[slot] = tile.load_at(band * BAND + at.x, at.y * 4);
  }
}

void store_band(Tile tile, int band, int thread) {
  [unroll] for (int slot = 0; slot < BAND_SLOTS; ++slot) {
    bool is_own;
    let at = band_place(thread, slot, is_own);
    var sum = asfloat(cells[at.x * BAND_PITCH + at.y]);
    [unroll] for (int layer = 1; layer < SUBGROUPS_K; ++layer) {
      sum += asfloat(cells[(layer * BAND + at.x) * BAND_PITCH + at.y]);
    }
    if (is_own) tile.store_quad(band * BAND + at.x, at.y * 4, sum, band_terms[slot]);
  }
}

KERNEL {
  let tile = Tile(group_index(group));
  let thread = thread_index(local);
  let subgroup = quotient(thread, SUBGROUP);
  let first_column = modulo(subgroup, SUBGROUPS_N) * FRAGMENTS_N * FRAGMENT_N;
  let first_row = modulo(quotient(subgroup, SUBGROUPS_N), SUBGROUPS_M) * FRAGMENT_M;
  let layer = quotient(subgroup, SUBGROUPS_N * SUBGROUPS_M);
  SumFragment sums[FRAGMENTS_M * FRAGMENTS_N];
  [unroll] for (int i = 0; i < FRAGMENTS_M * FRAGMENTS_N; ++i) sums[i] = SumFragment(0.0);

  fetch_slab(tile, tile.first_k(), thread);
  // A small tile has registers to spare for its formula's terms, and little to hide their delay.
  let loads_early = FRAGMENTS_M * FRAGMENTS_N <= 4;
  if (loads_early) load_band_terms(tile, 0, thread);
  [loop] for (int start = tile.first_k(); start < tile.end_k(); start += TILE_K) {
    share_slab(thread);
    barrier();
    if (start + TILE_K < tile.end_k()) fetch_slab(tile, start + TILE_K, thread);
    [unroll] for (int step = 0; step < TILE_K; step += SUBGROUPS_K * FRAGMENT_K) {
      let k = step + layer * FRAGMENT_K;
      RightFragment right[FRAGMENTS_N];
      [unroll] for (int n = 0; n < FRAGMENTS_N; ++n) {
        right[n] = right_fragment(k, first_column + n * FRAGMENT_N);
      }
      [unroll] for (int m = 0; m < FRAGMENTS_M; ++m) {
        let at = (m * BAND + first_row) * A_PITCH + (k >> 3);
        let left = LeftFragment.Load<BY_ROWS>(cells, at, A_PITCH);
        [unroll] for (int n = 0; n < FRAGMENTS_N; ++n) {
          let i = m * FRAGMENTS_N + n;
          sums[i] = multiply_add(left, right[n], sums[i]);
        }
      }
    }
    barrier();
  }

  if (!loads_early) load_band_terms(tile, 0, thread);
  // A loop, so that the formula is compiled once and not once a band.
  [loop] for (int band = 0; band < FRAGMENTS_M; ++band) {
    barrier();
    [unroll] for (int i = 0; i < FRAGMENTS_M * FRAGMENTS_N; ++i) {
      if (i / FRAGMENTS_N != band) continue;
      let j = first_column + i % FRAGMENTS_N * FRAGMENT_N;
      sums[i].Store<BY_ROWS>(cells, (layer * BAND + first_row) * BAND_PITCH + (j >> 2), BAND_PITCH);
    }
    barrier();
    store_band(tile, band, thread);
    if (band + 1 < FRAGMENTS_M) load_band_terms(tile, band + 1, thread);
  }
}
