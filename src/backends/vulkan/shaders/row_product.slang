// A few rows times weights, which takes as long as reading the weights does. TEAM threads share
// QUADS sets of four columns, and each has AHEAD runs of them on their way at a time.
//
// With NORMALIZES, the row is first divided by its root mean square and multiplied by gains. The
// division waits until the sums are complete, so no thread waits for another.
//
// With JOINED, the formula is that of the steps after the product (lowering/row_joins.h), and a team
// computes the columns that four of its positions read, on each of SIDES sides.

static const int TEAMS = THREADS / TEAM;
static const int RUNS = (K + RUN - 1) / RUN;
static const int SUMS = ROWS * QUADS * 4;
// The subgroups of a team, each of which leaves its sums, and then its squares, in a line.
static const int PARTS = (TEAM + SUBGROUP - 1) / SUBGROUP;
static const int LINE = SUMS + 1;

groupshared float shared_sums[TEAMS * PARTS * LINE];
static float sums[SUMS];
static float squares = 0;

// One run of four columns.
struct Weights {
#if QUANTIZED
  RunBits words;
  Grid grid;

  __init(int column, int run) {
    let quad = min(column, N - 1) >> 2;
    let cells = level_cells(arguments.operands[1], quad, run);
    words = {};
    words.first = loadAligned<16>(cells);
    if (LEVEL_BITS == 8) words.second = loadAligned<16>(cells + 1);
    grid = Grid(arguments.operands[1], quad, run);
  }

  float add(int lane, Run x, float sum) {
    let zero = grid.zero(lane);
    let second = LEVEL_BITS == 8 ? words.second[lane] : words.first[lane] >> 16;
    let levels = Run(centred4(words.first[lane], zero), centred4(second, zero));
    return fma(add_products(levels, x, 0), grid.scale(lane), sum);
  }
#else
  RunBits columns[4];

  __init(int column, int run) {
    [ForceUnroll] for (int lane = 0; lane < 4; ++lane) {
      let start = min(column + lane, N - 1) * RUNS;
      columns[lane] = fetch_run<Weight>(arguments.operands[1], (start + run) * RUN);
    }
  }

  float add(int lane, Run x, float sum) {
    return add_products(decode_run<Weight>(columns[lane]), x, sum);
  }
#endif
};

// All that a thread reads for one run.
struct Factors {
  Weights weights[QUADS];
  RunBits rows[ROWS];
  RunBits gains;

  __init(int[2] columns, int run) {
    EACH(quad, QUADS) weights[quad] = Weights(columns[quad], run);
    EACH(row, ROWS) {
      rows[row] = {};
      if (A_ALIGNED != 0) rows[row] = fetch_run<Input>(arguments.operands[0], start(row) + run * RUN);
    }
    gains = {};
#if NORMALIZES
    if (HAS_GAINS != 0) gains = fetch_run<Gain>(arguments.operands[2], run * RUN);
#endif
  }

  static int start(int row) { return ROWS == 1 ? 0 : min(row, arguments.count - 1) * A_ROW; }

  Run elements(int row, int run) {
    if (A_ALIGNED != 0) return decode_run<Input>(rows[row]);
    Run x = {};
    [ForceUnroll] for (int i = 0; i < 4; ++i) {
      let k = run * RUN + i;
      if (k < K) x.low[i] = load<Input>(arguments.operands[0], start(row) + k * A_K);
      if (k + 4 < K) x.high[i] = load<Input>(arguments.operands[0], start(row) + (k + 4) * A_K);
    }
    return x;
  }

  void multiply(int run) {
    EACH(row, ROWS) {
      var x = elements(row, run);
#if NORMALIZES
      squares = add_products(x, x, squares);
      let factors = decode_run<Gain>(gains);
      if (HAS_GAINS != 0) x = {x.low * factors.low, x.high * factors.high};
#endif
      EACH(quad, QUADS) {
        [ForceUnroll] for (int lane = 0; lane < 4; ++lane) {
          let at = (row * QUADS + quad) * 4 + lane;
          sums[at] = weights[quad].add(lane, x, sums[at]);
        }
      }
    }
  }
};

void multiply(int[2] columns, int thread) {
  let member = modulo(thread, TEAM);
  let is_whole = RUNS % (AHEAD * TEAM) == 0;
  EACH(i, SUMS) sums[i] = 0;
  [loop] for (int first = 0; first < RUNS; first += AHEAD * TEAM) {
    Factors factors[AHEAD];
    EACH(ahead, AHEAD) {
      let run = first + ahead * TEAM + member;
      factors[ahead] = Factors(columns, is_whole ? run : min(run, RUNS - 1));
    }
#if !QUANTIZED
    // To spare registers, NVIDIA's compiler moves each fetch down to its first use, where they wait
    // in turn. It moves none past a barrier. Levels take long enough to decode without one.
    barrier();
#endif
    EACH(ahead, AHEAD) {
      let run = first + ahead * TEAM + member;
      if (is_whole || run < RUNS) factors[ahead].multiply(run);
    }
  }

  EACH(i, SUMS) sums[i] = across_lanes(sums[i], TEAM, false);
  if (NORMALIZES != 0) squares = across_lanes(squares, TEAM, false);
  if (modulo(thread, TEAM / PARTS) == 0) {
    let line = quotient(thread, TEAM / PARTS) * LINE;
    EACH(i, SUMS) shared_sums[line + i] = sums[i];
    if (NORMALIZES != 0) shared_sums[line + SUMS] = squares;
  }
  barrier();
}

float team_total(int team, int index) {
  float total = 0;
  EACH(part, PARTS) total += shared_sums[(team * PARTS + part) * LINE + index];
  return total;
}

Value4 result_of(int team, int index) {
#if NORMALIZES
  return team_total(team, index) * rsqrt(team_total(team, SUMS) / float(K) + EPSILON);
#else
  return team_total(team, index);
#endif
}

// The work group's first threads each finish one result, since the formula's time adds to the
// kernel's. What it loads is on its way meanwhile.
KERNEL {
  let thread = thread_index(local);
  let first_item = group_index(group) * TEAMS;
  let item = min(first_item + quotient(thread, TEAM), ITEMS - 1);
  Loaded loaded;
#if JOINED
  let team = quotient(thread, SIDES * 4);
  let side = modulo(thread >> 2, SIDES);
  let position = (side * ITEMS + first_item + team) * 4 + (thread & 3);
  let finishes = team < TEAMS && first_item + team < ITEMS;
  if (finishes) loaded = load_terms(position);
#if SCATTERS
  let index = load<Index>(arguments.operands[3], 0);
#endif
  let offsets = column_offsets(item * 4);
  multiply({FIRST_COLUMN + offsets[0], SECOND_COLUMN + offsets[1]}, thread);
  if (!finishes) return;
  var shift = 0;
#if SCATTERS
  let outer = quotient(locate(position)[OUTPUT_VIEW], INNER);
  shift = (outer * (LENGTH - 1) + clamp_index(index, LENGTH)) * INNER;
#endif
  more_results[0] = result_of(team, SUMS - 4 + (thread & 3));
  more_results[1] = float(side);
  finish(position, result_of(team, thread & 3), loaded, shift);
#else
  let team = quotient(thread, SUMS);
  let row = quotient(modulo(thread, SUMS), QUADS * 4);
  let column = (first_item + team) * QUADS * 4 + modulo(thread, QUADS * 4);
  let finishes = team < TEAMS && row < arguments.count && column < N;
  if (finishes) loaded = load_terms(row, column);
  multiply({item * QUADS * 4, item * QUADS * 4 + 4}, thread);
  if (finishes) finish(row, result_of(team, modulo(thread, SUMS)), loaded, column);
#endif
}
