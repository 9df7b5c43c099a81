// A float16 product or convolution, as in product.slang, where the fragments' layout is known. b
// streams from memory straight into the left fragments, and the sums go straight to the formula.
//
// A step covers one tap of a plane of 32 channels. Its terms may be added in any order, so a thread
// takes eight adjacent channels, in one access. A plane's taps go down the window first: the strips
// that one has read from shared memory then serve the next.
//
// Warps form a grid of WARPS_M by WARPS_N by WARPS_K. Each has STRIPS strips of 8 rows and BLOCKS
// blocks of 32 columns, in which a thread has four adjacent columns. It takes WARP_STEPS of a
// slab's steps, and loads AHEAD steps early.
//
// With STAGED, a slab of a passes through one of BUFFERS parts of shared memory. With BOXED, the
// tile's rows are a box of pixels, and that slab is the patch of input under all of their windows,
// which every tap then reads. Otherwise each warp loads its rows for itself, and needs no barrier.

static const int MOST_WARP_STEPS = 16;
static const int STAGED = int(BUFFERS > 0);
static const int TAPS = WINDOW_H * WINDOW_W;
static const int STEPS = (GROUP_CHANNELS + 31) / 32 * TAPS;
static const int SLAB = WARP_STEPS * WARPS_K;
static const int SLABS = (STEPS + SLAB - 1) / SLAB;
static const int STRIPS = TILE_M / 8 / WARPS_M;
static const int BLOCKS = TILE_N / 32 / WARPS_N;

static const int BOX = BOX_IMAGES * BOX_H * BOX_W;
static const int PATCH_H = (BOX_H - 1) * STEP_H + (WINDOW_H - 1) * DILATION_H + 1;
// The patch leaves out the columns that a window one pixel wide steps over.
static const int PATCH_STEP = int(WINDOW_W > 1) * (STEP_W - 1) + 1;
static const int PATCH_W = (BOX_W - 1) * PATCH_STEP + (WINDOW_W - 1) * DILATION_W + 1;
static const int PATCH = BOXED * BOX_IMAGES * PATCH_H * PATCH_W + (1 - BOXED) * TILE_M;

// The arrays of steps have room for the next slab's first ones.
static float4 sums[STRIPS * BLOCKS * 2];
static uint4 weights[(WARP_STEPS + AHEAD) * BLOCKS * 4];

int2 place_in_window(int tap) { return int2(modulo(tap, WINDOW_H), quotient(tap, WINDOW_H)); }
int2 tap_offset(int tap) { return place_in_window(tap) * int2(DILATION_H, DILATION_W); }

// Image, row and column of a tile's row, from its corner. Spare rows repeat the last.
int3 place_in_box(int i) {
  let own = BOX == TILE_M ? i : min(i, BOX - 1);
  let line = quotient(own, BOX_W);
  let x = modulo(own, BOX_W);
  return BOX_IMAGES == 1 ? int3(0, line, x) : int3(quotient(line, BOX_H), modulo(line, BOX_H), x);
}

int place_in_patch(int i) {
  if (BOXED == 0) return i;
  let at = place_in_box(i);
  return (at.x * PATCH_H + at.y * STEP_H) * PATCH_W + at.z * PATCH_STEP;
}

// One thread's part.
struct Share {
  int thread;
  int line;
  int quad;
  int layer;   // along K
  int strip;   // the warp's first row in the tile
  int column;  // the warp's first
  int row;     // the tile's first
  int3 corner;
  int batch;
  int split;
  Address a;
  Address b;

  __init(int group, int index) {
    thread = index;
    line = thread >> 2 & 7;
    quad = thread & 3;
    let warp = quotient(thread, WARP);
    layer = WARPS_K == 1 ? 0 : quotient(warp, WARPS_N * WARPS_M);
    strip = modulo(quotient(warp, WARPS_N), WARPS_M) * STRIPS * 8;
    let column_tiles = quotient(N + TILE_N - 1, TILE_N);
    column = modulo(group, column_tiles) * TILE_N + modulo(warp, WARPS_N) * BLOCKS * 32;

    let outer = BATCHES * SPLITS == 1 ? 0 : quotient(group, column_tiles * ROW_TILES);
    let tile = quotient(group, column_tiles) - outer * ROW_TILES;
    // The last tile overlaps the one before if it can, so that all rows lie at constant distances.
    row = OVERLAPS != 0 ? min(tile * TILE_M, arguments.count - TILE_M) : tile * TILE_M;
    let across = quotient(OUT_W + BOX_W - 1, BOX_W);
    let down = quotient(OUT_H + BOX_H - 1, BOX_H);
    corner = int3(quotient(tile, across * down) * BOX_IMAGES,
                  modulo(quotient(tile, across), down) * BOX_H, modulo(tile, across) * BOX_W);
    batch = modulo(outer, BATCHES);
    split = quotient(outer, BATCHES);
    let offsets = batch_offsets(batch);
    a = Address(element_at<Input>(arguments.operands[0], offsets[0]));
    b = Address(element_at<Input>(arguments.operands[1], offsets[1]));
  }

  // Rows past the end repeat the last, and store its results once more.
  int row_at(int i) { return OVERLAPS != 0 ? row + i : min(row + i, arguments.count - 1); }

  int slabs() { return quotient(SPLIT_K, TILE_K); }
  int first_slab() { return split * slabs(); }
  int last_slab() { return (SPLITS == 1 ? SLABS : min(SLABS, first_slab() + slabs())) - 1; }
  int step(int slab, int i) { return slab * SLAB + layer * WARP_STEPS + i; }

  // Eight channels of a row's window, or zeros.
  uint4 fetch_row(int i, int tap, int channel, bool present) {
    if (WINDOWED == 0) {
      let first = element_at<Input>(a, (OVERLAPS != 0 ? row : row_at(i)) * A_ROW + channel);
      return present ? load_cell(Address(first), OVERLAPS * i * A_ROW) : uint4(0);
    }
    let out_row = quotient(row_at(i), OUT_W);
    let top = modulo(out_row, OUT_H) * STEP_H - PAD_H;
    let left = modulo(row_at(i), OUT_W) * STEP_W - PAD_W;
    let shift = tap_offset(tap);
    let is_inside = uint(top + shift.x) < uint(IN_H) & uint(left + shift.y) < uint(IN_W);
    // The first term is the same for every step, and the second for every row.
    let offset = ((quotient(out_row, OUT_H) * IN_H + top) * IN_W + left) * A_ROW +
                 ((shift.x * IN_W + shift.y) * A_ROW + channel);
    return present & is_inside ? load_cell(a, offset) : uint4(0);
  }

  uint4 fetch_pixel(int place, int channel, bool present) {
    let image = corner.x + (BOX_IMAGES == 1 ? 0 : quotient(place, PATCH_H * PATCH_W));
    let y = corner.y * STEP_H - PAD_H + modulo(quotient(place, PATCH_W), PATCH_H);
    let x = corner.z * STEP_W - PAD_W + modulo(place, PATCH_W) * (STEP_W / PATCH_STEP);
    let is_inside = has_image(image) & uint(y) < uint(IN_H) & uint(x) < uint(IN_W);
    let offset = ((image * IN_H + y) * IN_W + x) * A_ROW + channel;
    return present & is_inside ? load_cell(a, offset) : uint4(0);
  }

  bool has_image(int image) { return IMAGES % BOX_IMAGES == 0 | image < IMAGES; }

  // Returns false for a box's pixel outside the output.
  bool find_output_row(int i, out int found) {
    let first = (GROUPED != 0 ? split : split * BATCHES + batch) * arguments.count;
    found = first + row_at(i);
    if (BOXED == 0) return true;
    let at = corner + place_in_box(i);
    let exists = has_image(at.x) & (OUT_H % BOX_H == 0 | at.y < OUT_H) &
                 (OUT_W % BOX_W == 0 | at.z < OUT_W);
    found = first + (exists ? (at.x * OUT_H + at.y) * OUT_W + at.z : 0);
    return exists;
  }
};

bool has_channel(int channel) {
  return (GROUP_CHANNELS % 32 == 0 && STEPS % SLAB == 0) | channel < GROUP_CHANNELS;
}

// One of the four cells of a block's step.
uint4 fetch_weight_cell(Share own, int column, int step, int i) {
  let channel = quotient(step, TAPS) * 32 + own.quad * 8;
  if (B_IN_FRAGMENTS != 0) {
    let block = quotient(N % TILE_N == 0 ? column : min(column, N - 1), 32);
    let first = element_at<Input>(own.b, (block * STEPS + step) * 1024 + (own.thread & 31) * 8);
    return STEPS % SLAB == 0 | step < STEPS ? load_cell(Address(first), i * 256) : uint4(0);
  }
  if (!has_channel(channel)) return uint4(0);
  let tap = place_in_window(modulo(step, TAPS));
  let k = (tap.x * WINDOW_W + tap.y) * GROUP_CHANNELS + channel;
  let first = column + own.line * 4;
  if (B_ALONG_N == 0) {
    return load_cell(own.b, (N % TILE_N == 0 ? first + i : min(first + i, N - 1)) * B_COLUMN + k);
  }
  let top = Address(element_at<Input>(own.b, k * B_K + min(first, N - 4)));
  return uint4(loadAligned<8>((uint2*)element_at<Input>(top, 2 * i * B_K)),
               loadAligned<8>((uint2*)element_at<Input>(top, (2 * i + 1) * B_K)));
}

uint2 transposed_words(uint2 words) {
  let top = halves(words.x);
  let bottom = halves(words.y);
  return uint2(word_of(top.x, bottom.x), word_of(top.y, bottom.y));
}

// From four cells at `at`: a thread's first or second pair of columns, by half of its channels.
uint4 left_words(int at, int pair, int part) {
  if (B_IN_FRAGMENTS != 0) return weights[at + pair * 2 + part];
  if (B_ALONG_N == 0) {
    let a = weights[at + pair * 2];
    let b = weights[at + pair * 2 + 1];
    return part == 0 ? uint4(a.x, b.x, a.y, b.y) : uint4(a.z, b.z, a.w, b.w);
  }
  let a = weights[at + part * 2];
  let b = weights[at + part * 2 + 1];
  return uint4(transposed_words(pair == 0 ? a.xz : a.yw),
               transposed_words(pair == 0 ? b.xz : b.yw));
}

// A plane's pixels take four cells each. An odd number of them keeps two planes in different banks.
static const int PLANE = (PATCH | 1) * 4;
static const int PLANES = STAGED * (SLAB / TAPS) + 1 - STAGED;
static const int WIDTH = PLANES * 4;
static const int BUFFER = PLANES * PLANE;

static uint4 next_cells[SLOTS(PATCH * WIDTH)];
static int buffer = 0;
static uint4 rows[(WARP_STEPS + AHEAD) * STRIPS];  // without STAGED

void fetch_slab(Share own, int slab) {
  EACH(slot, SLOTS(PATCH * WIDTH)) {
    let at = cell_or_last(own.thread, slot, PATCH, WIDTH);
    let channel = (min(slab, own.last_slab()) * WIDTH + at.y) * 8;
    next_cells[slot] = BOXED != 0 ? own.fetch_pixel(at.x, channel, has_channel(channel))
                                  : own.fetch_row(at.x, 0, channel, has_channel(channel));
  }
}

void share_slab(Share own, int start) {
  EACH(slot, SLOTS(PATCH * WIDTH)) {
    let at = cell_or_last(own.thread, slot, PATCH, WIDTH);
    cells[start + (at.y >> 2) * PLANE + at.x * 4 + (at.y & 3)] = next_cells[slot];
  }
}

uint4 right_cell(Share own, int i, int m) {
  if (STAGED == 0) return rows[i * STRIPS + m];
  let shift = tap_offset(i % TAPS);
  let plane = own.layer * (WARP_STEPS / TAPS) + i / TAPS;
  // Where strips never straddle a box's rows, one address serves them all.
  let is_regular =
      BOXED == 0 || (BOX_W % 8 == 0 && STRIPS * 8 % BOX_W == 0 && BOX_H * BOX_W == TILE_M);
  let place = is_regular ? place_in_patch(own.strip + own.line) + place_in_patch(m * 8)
                         : place_in_patch(own.strip + own.line + m * 8);
  return cells[buffer + plane * PLANE + own.quad + (place + shift.x * PATCH_W + shift.y) * 4];
}

// Step `i` from the start of a slab. The last slab is followed by itself.
void fetch_step(Share own, int slab, int i) {
  let step = i < WARP_STEPS ? own.step(slab, i)
                            : own.step(min(slab + 1, own.last_slab()), i - WARP_STEPS);
  EACH(n, BLOCKS) EACH_FIXED(cell, 4) {
    weights[(i * BLOCKS + n) * 4 + cell] = fetch_weight_cell(own, own.column + n * 32, step, cell);
  }
  if (STAGED != 0) return;
  let channel = quotient(step, TAPS) * 32 + own.quad * 8;
  EACH(m, STRIPS) {
    rows[i * STRIPS + m] = own.fetch_row(own.strip + m * 8 + own.line, modulo(step, TAPS), channel,
                                         has_channel(channel));
  }
}

void multiply_step(Share own, int i) {
  Left left[BLOCKS * 4];
  EACH(n, BLOCKS) EACH_FIXED(j, 4) {
    left[n * 4 + j] = left_of(left_words((i * BLOCKS + n) * 4, j / 2, j % 2));
  }
  EACH(m, STRIPS) {
    let cell = right_cell(own, i, m);
    EACH_FIXED(part, 2) {
      let right = right_of(part == 0 ? cell.xy : cell.zw);
      EACH(j, BLOCKS * 2) {
        let at = m * BLOCKS * 2 + j;
        sums[at] = multiply_add(left[j * 2 + part], right, sums[at]);
      }
    }
  }
}

void take_step(Share own, int slab, int i) {
  if (i + AHEAD < WARP_STEPS || own.slabs() > 1) fetch_step(own, slab, i + AHEAD);
  multiply_step(own, i);
  if (BUFFERS == 2 && i == 0 && own.slabs() > 1) {
    share_slab(own, BUFFER - buffer);
    if (own.slabs() > 2) fetch_slab(own, slab + 2);
  }
}

void take_slab(Share own, int slab) {
  if (BUFFERS == 1 && slab > own.first_slab()) {
    barrier();
    share_slab(own, 0);
  }
  if (BUFFERS == 1 && own.slabs() > 1) fetch_slab(own, slab + 1);
  if (STAGED != 0) barrier();
  EACH_FIXED(i, MOST_WARP_STEPS) {
    if (i < WARP_STEPS) take_step(own, slab, i);
  }
  if (own.slabs() == 1) return;
  EACH(i, AHEAD * BLOCKS * 4) weights[i] = weights[WARP_STEPS * BLOCKS * 4 + i];
  if (BUFFERS == 2) buffer = BUFFER - buffer;
  if (STAGED == 0) EACH(i, AHEAD * STRIPS) rows[i] = rows[WARP_STEPS * STRIPS + i];
}

// A thread has RUNS runs of four results. The layers of warps share them out, and store BATCH each
// in a round.
static const int RUNS = STRIPS * 2 * BLOCKS;
static const int ROUND = BATCH * WARPS_K;

static Loaded next_terms[BATCH];

// A run's row in the tile, and its column.
int2 place_of_run(Share own, int round, int j) {
  let run = round * ROUND + j * WARPS_K + own.layer;
  let line = quotient(run, BLOCKS);
  return int2(own.strip + (line >> 1) * 8 + own.quad * 2 + (line & 1),
              own.column + modulo(run, BLOCKS) * 32 + own.line * 4);
}

int output_column(Share own, int column) {
  return GROUPED * own.batch * N + (N % TILE_N == 0 ? column : min(column, N - LANES));
}

void load_round(Share own, int round) {
  EACH(j, BATCH) {
    let at = place_of_run(own, round, j);
    int row;
    own.find_output_row(at.x, row);
    next_terms[j] = load_terms(row, output_column(own, at.y));
  }
}

void store_run(Share own, int2 at, float4 results, Loaded terms) {
  int row;
  if (!own.find_output_row(at.x, row) || (N % TILE_N != 0 && at.y >= N)) return;
  if (LANES == 4) return finish(row, results, terms, output_column(own, at.y));
  [loop] for (int lane = 0; lane < min(4, N - at.y); ++lane) {
    let column = output_column(own, at.y + lane);
    finish(row, float4(results[lane]), load_terms(row, column), column);
  }
}

void store_results(Share own) {
  float4 runs[RUNS];
  EACH(m, STRIPS) EACH(n, BLOCKS) {
    let first = sums[(m * BLOCKS + n) * 2];
    let second = sums[(m * BLOCKS + n) * 2 + 1];
    runs[m * 2 * BLOCKS + n] = float4(first.xz, second.xz);
    runs[(m * 2 + 1) * BLOCKS + n] = float4(first.yw, second.yw);
  }
  // A loop, so that the formula is compiled for one round alone. The runs move up for the next.
  [loop] for (int round = 0; round < RUNS / ROUND; ++round) {
    float4 results[BATCH];
    Loaded terms[BATCH];
    EACH(j, BATCH) terms[j] = next_terms[j];
    if (round + 1 < RUNS / ROUND) load_round(own, round + 1);
    if (WARPS_K == 1) {
      EACH(j, BATCH) results[j] = runs[j];
    } else {
      if (STAGED != 0 || round > 0) barrier();
      EACH(run, ROUND) cells[run * THREADS + own.thread] = asuint(runs[run]);
      barrier();
      let layer_threads = THREADS / WARPS_K;
      EACH(j, BATCH) {
        let first = (j * WARPS_K + own.layer) * THREADS + modulo(own.thread, layer_threads);
        results[j] = asfloat(cells[first]);
        EACH(other, WARPS_K - 1) results[j] += asfloat(cells[first + (other + 1) * layer_threads]);
      }
    }
    EACH(run, RUNS - ROUND) runs[run] = runs[run + ROUND];
    EACH(j, BATCH) store_run(own, place_of_run(own, round, j), results[j], terms[j]);
  }
}

KERNEL {
  let own = Share(group_index(group), enter(local));
  EACH(i, STRIPS * BLOCKS * 2) sums[i] = float4(0);
  if (STAGED != 0) fetch_slab(own, own.first_slab());
  EACH_FIXED(i, 4) {
    if (i < AHEAD) fetch_step(own, own.first_slab(), i);
  }
  // A small tile has registers to spare for its formula's terms, and little to hide their delay.
  let loads_early = STRIPS * BLOCKS <= 4 * WARPS_K && STRIPS * BLOCKS <= 8;
  if (loads_early) load_round(own, 0);
  if (STAGED != 0) share_slab(own, 0);
  if (BUFFERS == 2 && own.slabs() > 1) fetch_slab(own, own.first_slab() + 1);
  [loop] for (int slab = own.first_slab(); slab <= own.last_slab(); ++slab) take_slab(own, slab);
  if (!loads_early) load_round(own, 0);
  store_results(own);
}
