// A tiled product in ordinary arithmetic, for every type and device. Threads form a grid that is
// THREADS_N wide, and each holds ROWS by QUADS runs of four results. While one slab of TILE_K is
// multiplied from shared memory, the next is on its way into registers.

static const int THREADS_M = THREADS / THREADS_N;
static const int ROWS = TILE_M / THREADS_M;
static const int QUADS = TILE_N / 4 / THREADS_N;
static const int DEPTH = TILE_K / 4;
static const int PITCH = DEPTH + 1;  // odd, so that neighbouring rows fall in different banks
static const int A_SLOTS = SLOTS(TILE_M * DEPTH);
static const int B_SLOTS = SLOTS(TILE_N * DEPTH);

groupshared Value4 slab[(TILE_M + TILE_N) * PITCH];
static Stored4 next_a[A_SLOTS];
static Stored4 next_b[B_SLOTS];
static Value4 sums[ROWS * QUADS];

void fetch_slab(Tile tile, int k, int thread) {
  EACH_CELL(TILE_M, DEPTH) {
    let at = line_and_place(thread, slot, DEPTH);
    next_a[slot] = tile.fetch_a(at.x, k + at.y * 4);
  }
  EACH_CELL(TILE_N, DEPTH) {
    let along_n = line_and_place(thread, slot, TILE_N / 4) * int2(1, 4);
    let at = B_ALONG_N != 0 ? along_n : line_and_place(thread, slot, DEPTH).yx * int2(4, 1);
    next_b[slot] = tile.fetch_b(k + at.x, at.y);
  }
}

// Columns are dealt out in fours, so that neighbouring threads read neighbouring lines.
int b_line(int quad, int lane) { return (TILE_M + lane * (TILE_N / 4) + quad) * PITCH; }

void share_slab(int thread) {
  EACH_CELL(TILE_M, DEPTH) {
    let at = line_and_place(thread, slot, DEPTH);
    slab[at.x * PITCH + at.y] = decode4<Input>(next_a[slot]);
  }
  EACH_CELL(TILE_N, DEPTH) {
    let at = line_and_place(thread, slot, DEPTH);
    let along_n = TILE_M * PITCH + slot * THREADS + thread;
    let along_k = b_line(at.x >> 2, at.x & 3) + at.y;
    slab[B_ALONG_N != 0 ? along_n : along_k] = decode4<Input>(next_b[slot]);
  }
}

Value4 multiply_add4(Value a, Value4 b, Value4 c) {
  return Value4(multiply_add(a, b.x, c.x), multiply_add(a, b.y, c.y), multiply_add(a, b.z, c.z),
                multiply_add(a, b.w, c.w));
}

void multiply_slab(int thread_m, int thread_n) {
  [unroll] for (int depth = 0; depth < DEPTH; ++depth) {
    [unroll] for (int quad = 0; quad < QUADS; ++quad) {
      let own = quad * THREADS_N + thread_n;
      Value4 read[4];
      [ForceUnroll] for (int i = 0; i < 4; ++i) {
        let along_n = TILE_M * PITCH + (depth * 4 + i) * (TILE_N / 4) + own;
        read[i] = slab[B_ALONG_N != 0 ? along_n : b_line(own, i) + depth];
      }
      [unroll] for (int row = 0; row < ROWS; ++row) {
        let a = slab[(row * THREADS_M + thread_m) * PITCH + depth];
        var sum = sums[row * QUADS + quad];
        [ForceUnroll] for (int k = 0; k < 4; ++k) {
          let b = B_ALONG_N != 0 ? read[k] : Value4(read[0][k], read[1][k], read[2][k], read[3][k]);
          sum = multiply_add4(a[k], b, sum);
        }
        sums[row * QUADS + quad] = sum;
      }
    }
  }
}

KERNEL {
  let tile = Tile(group_index(group));
  let thread = int(local);
  let thread_m = quotient(thread, THREADS_N);
  let thread_n = modulo(thread, THREADS_N);
  [unroll] for (int i = 0; i < ROWS * QUADS; ++i) sums[i] = Value4(0);

  fetch_slab(tile, tile.first_k(), thread);
  [loop] for (int k = tile.first_k(); k < tile.end_k(); k += TILE_K) {
    share_slab(thread);
    barrier();
    if (k + TILE_K < tile.end_k()) fetch_slab(tile, k + TILE_K, thread);
    multiply_slab(thread_m, thread_n);
    barrier();
  }

  [unroll] for (int quad = 0; quad < QUADS; ++quad) {
    let j = (quad * THREADS_N + thread_n) * 4;
    Loaded loaded[ROWS];
    [unroll] for (int row = 0; row < ROWS; ++row) {
      loaded[row] = tile.load_at(row * THREADS_M + thread_m, j);
    }
    [unroll] for (int row = 0; row < ROWS; ++row) {
      tile.store_quad(row * THREADS_M + thread_m, j, sums[row * QUADS + quad], loaded[row]);
    }
  }
}
