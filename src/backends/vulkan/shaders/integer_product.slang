// A tiled product or convolution of bytes, with exact sums. A row of a is an output pixel's window,
// gathered as it is read, with each tap's channels padded to TAP_BYTES; a matrix is an image of one
// line. The weights are rows of DEPTH signed bytes.
//
// Unsigned bytes lose 128 on the way in, as does their zero point, and all padding is that zero point.
// Then the sum of (a - za)(b - zb) is that of ab, less za times that of b, less zb times that of a - za.

static const int CELLS = TILE_K / 16;  // in a line of a slab
static const int PITCH = 2 * CELLS + 2;
static const int TILE_SLOTS = SLOTS(TILE * CELLS);
static const int QUADS = TILE / 4;

groupshared uint2 slabs[2 * TILE * PITCH];  // a's lines, then b's
groupshared Atomic<int> row_sums[TILE];
static uint4 next_a[TILE_SLOTS];
static uint4 next_b[TILE_SLOTS];
static int own_row_sums[TILE_SLOTS];

int add_products(uint a, uint b, int sum) {
#if HAS_DOT_PRODUCT
  return dot4add_i8packed(a, b, sum);
#else
  [ForceUnroll] for (int shift = 0; shift < 32; shift += 8) {
    sum += (int(a << shift) >> 24) * (int(b << shift) >> 24);
  }
  return sum;
#endif
}

struct Tile {
  int row;
  int column;
  int layer;  // the convolution's group
  uint zeros;  // a's zero point as it is stored, in each byte

  __init(int group) {
    let column_tiles = quotient(N + TILE - 1, TILE);
    column = modulo(group, column_tiles) * TILE;
    layer = modulo(quotient(group, column_tiles), LAYERS);
    row = quotient(group, column_tiles * LAYERS) * TILE;
    zeros = load<UInt8>(arguments.operands[2], 0) * 0x01010101;
  }

  static uint signed(uint bytes) { return A_SIGNED != 0 ? bytes : bytes ^ 0x80808080; }

  // Rows past the end repeat the last one. Returns false for padding.
  bool find(int i, int k, out int offset) {
    let m = min(row + i, arguments.count - 1);
    let line = quotient(m, OUT_W);
    let tap = quotient(k, TAP_BYTES);
    let y = modulo(line, OUT_H) * STEP_H - PAD_H + quotient(tap, WINDOW_W) * DILATION_H;
    let x = modulo(m, OUT_W) * STEP_W - PAD_W + modulo(tap, WINDOW_W) * DILATION_W;
    offset = quotient(line, OUT_H) * A_IMAGE + y * A_LINE + x * A_PIXEL + layer * CHANNELS +
             modulo(k, TAP_BYTES);
    return tap < WINDOW_H * WINDOW_W & uint(y) < uint(IN_H) & uint(x) < uint(IN_W);
  }

  uint fetch_word(int i, int k) {
    int offset;
    if (!find(i, k, offset)) return zeros;
    if (A_ALIGNED != 0) return *(uint*)element_at<UInt8>(arguments.operands[0], offset);
    uint word = 0;
    [ForceUnroll] for (int byte = 0; byte < 4; ++byte) {
      let is_present = modulo(k, TAP_BYTES) + byte < CHANNELS;
      word |= (is_present ? load<UInt8>(arguments.operands[0], offset + byte) : zeros & 255) << 8 * byte;
    }
    return word;
  }

  uint4 fetch_a(int i, int k) {
    if (A_ALIGNED != 16) {
      return uint4(fetch_word(i, k), fetch_word(i, k + 4), fetch_word(i, k + 8), fetch_word(i, k + 12));
    }
    int offset;
    if (!find(i, k, offset)) return uint4(zeros);
    return loadAligned<16>((uint4*)element_at<UInt8>(arguments.operands[0], offset));
  }

  int filter(int j) { return layer * N + min(column + j, N - 1); }
  uint4 fetch_b(int j, int k) {
    let word = filter(j) * (DEPTH / 4) + (k >> 2);
    return loadAligned<16>((uint4*)element_at<UInt32>(arguments.operands[1], word));
  }

  // Takes the zero points out of four sums along a row, and stores them.
  void store(int i, int j, int4 sums) {
    if (row + i >= arguments.count) return;
    let zero = int(signed(zeros)) >> 24;
    let row_sum = B_HAS_ZEROS != 0 ? row_sums[i].load() - DEPTH * zero : 0;
    [ForceUnroll] for (int lane = 0; lane < 4; ++lane) {
      let known = loadAligned<8>((int2*)element_at<Int64>(arguments.operands[3], filter(j + lane)));
      sums[lane] -= zero * known.x + known.y * row_sum;
    }
    [loop] for (int lane = 0; lane < 4 && column + j + lane < N; lane += LANES) {
      let place = layer * N + column + j + lane;
      finish(row + i, LANES == 4 ? sums : int4(sums[lane]), load_terms(row + i, place), place);
    }
  }
};

void fetch_slabs(Tile tile, int k, int thread) {
  EACH_CELL(TILE, CELLS) {
    let at = line_and_place(thread, slot, CELLS);
    next_a[slot] = tile.fetch_a(at.x, k + at.y * 16);
    next_b[slot] = tile.fetch_b(at.x, k + at.y * 16);
  }
}

void share_slabs(int thread) {
  EACH_CELL(TILE, CELLS) {
    let at = line_and_place(thread, slot, CELLS);
    var a = next_a[slot];
    [ForceUnroll] for (int word = 0; word < 4; ++word) {
      a[word] = Tile.signed(a[word]);
      if (B_HAS_ZEROS != 0) own_row_sums[slot] = add_products(a[word], 0x01010101, own_row_sums[slot]);
    }
    let place = at.x * PITCH + 2 * at.y;
    slabs[place] = a.xy;
    slabs[place + 1] = a.zw;
    slabs[TILE * PITCH + place] = next_b[slot].xy;
    slabs[TILE * PITCH + place + 1] = next_b[slot].zw;
  }
}

#if ON_MATRIX_UNITS
using namespace linalg;

#define FRAGMENT(type, rows, columns, use) \
  CoopMat<type, MemoryScope.Subgroup, rows, columns, CoopMatMatrixUse.use>
typealias Left = FRAGMENT(int8_t, FRAGMENT_M, FRAGMENT_K, MatrixA);
typealias Right = FRAGMENT(int8_t, FRAGMENT_K, FRAGMENT_N, MatrixB);
typealias Total = FRAGMENT(int, FRAGMENT_M, FRAGMENT_N, MatrixAccumulator);
#define EACH_FRAGMENT                                           \
  [ForceUnroll] for (int m = 0; m < TILE / 2 / FRAGMENT_M; ++m) \
    [ForceUnroll] for (int n = 0; n < TILE / 2 / FRAGMENT_N; ++n)

groupshared int4 results[TILE * (QUADS + 1)];

// Four subgroups have a quarter of the tile each.
struct Sums {
  Total totals[TILE / 2 / FRAGMENT_M][TILE / 2 / FRAGMENT_N];
  int2 corner;

  __init(int thread) {
    EACH_FRAGMENT totals[m][n] = Total(0);
    corner = int2(quotient(thread, 2 * SUBGROUP), quotient(thread, SUBGROUP) & 1) * (TILE / 2);
  }

  [mutating] void add_slabs() {
    for (int k = 0; k < TILE_K / 8; k += FRAGMENT_K / 8) {
      EACH_FRAGMENT {
        let a = (corner.x + m * FRAGMENT_M) * PITCH + k;
        let b = (TILE + corner.y + n * FRAGMENT_N) * PITCH + k;
        totals[m][n] = coopMatMulAdd<int, false>(
            Left.Load<CoopMatMatrixLayout.RowMajor>(slabs, a, PITCH),
            Right.Load<CoopMatMatrixLayout.ColumnMajor>(slabs, b, PITCH), totals[m][n]);
      }
    }
  }

  void store(Tile tile, int thread) {
    EACH_FRAGMENT {
      let at = (corner.x + m * FRAGMENT_M) * (QUADS + 1) + (corner.y + n * FRAGMENT_N) / 4;
      totals[m][n].Store<CoopMatMatrixLayout.RowMajor>(results, at, QUADS + 1);
    }
    barrier();
    [loop] for (int quad = thread; quad < TILE * QUADS; quad += THREADS) {
      let at = int2(quotient(quad, QUADS), modulo(quad, QUADS));
      tile.store(at.x, at.y * 4, results[at.x * (QUADS + 1) + at.y]);
    }
  }
};
#else
// A thread has four rows, QUADS apart, of four columns.
struct Sums {
  int4 totals[4];
  int2 corner;

  __init(int thread) {
    [ForceUnroll] for (int i = 0; i < 4; ++i) totals[i] = int4(0);
    // Neighbours differ in their rows, which lie in different banks.
    corner = int2(modulo(thread, QUADS), quotient(thread, QUADS) * 4);
  }

  [mutating] void add_slabs() {
    for (int k = 0; k < TILE_K / 8; ++k) {
      [ForceUnroll] for (int i = 0; i < 4; ++i) {
        let a = slabs[(corner.x + i * QUADS) * PITCH + k];
        [ForceUnroll] for (int j = 0; j < 4; ++j) {
          let b = slabs[(TILE + corner.y + j) * PITCH + k];
          totals[i][j] = add_products(a.x, b.x, add_products(a.y, b.y, totals[i][j]));
        }
      }
    }
  }

  void store(Tile tile, int thread) {
    barrier();
    [loop] for (int i = 0; i < 4; ++i) {
      let own = i < 2 ? (i == 0 ? totals[0] : totals[1]) : (i == 2 ? totals[2] : totals[3]);
      tile.store(corner.x + i * QUADS, corner.y, own);
    }
  }
};
#endif

KERNEL {
  let tile = Tile(group_index(group));
  let thread = thread_index(local);
  var sums = Sums(thread);
  EACH_CELL(TILE, CELLS) own_row_sums[slot] = 0;
  if (B_HAS_ZEROS != 0) for (int i = thread; i < TILE; i += THREADS) row_sums[i].store(0);
  fetch_slabs(tile, 0, thread);
  [loop] for (int k = 0; k < DEPTH; k += TILE_K) {
    share_slabs(thread);
    if (k + TILE_K < DEPTH) fetch_slabs(tile, k + TILE_K, thread);
    barrier();
    sums.add_slabs();
    barrier();
  }
  if (B_HAS_ZEROS != 0) EACH_CELL(TILE, CELLS) {
    row_sums[line_and_place(thread, slot, CELLS).x].add(own_row_sums[slot]);
  }
  sums.store(tile, thread);
}
