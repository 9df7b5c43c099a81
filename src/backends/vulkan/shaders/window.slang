// Pooling, and convolution in groups too small for a product, channels last. A thread makes LANES
// channels of PIXELS neighbouring pixels, which share the columns that their windows have in common.
//
// Weights lie as [WINDOW_H, WINDOW_W, DEPTH, CHANNELS]: MULTIPLIER output channels read DEPTH
// channels of x, which is 1 or a multiple of 4. The pixels of x lie PITCH apart.
//
// With SHARES_ROWS, each row of the window has a thread of its own. A small image then waits for
// memory once, and not once a row.

Value4 merged(Value4 a, Value4 b) {
#if WEIGHTED || AVERAGES
  return a + b;
#else
  [unroll] for (int lane = 0; lane < LANES; ++lane) a[lane] = op_maximum(a[lane], b[lane]);
  return a;
#endif
}

Value4 completed(Value4 total) {
#if AVERAGES
  [unroll] for (int lane = 0; lane < LANES; ++lane) {
    total[lane] = op_divide(total[lane], Value(WINDOW_H * WINDOW_W));
  }
#endif
  return total;
}

Value4 absorbed(Value4 total, Value4 x, int tap, int channel) {
#if WEIGHTED
  [unroll] for (int i = 0; i < min(DEPTH, 4); ++i) {
    let weights = load_lanes<Input>(arguments.operands[1], (tap + i) * CHANNELS + channel, LANES);
    [ForceUnroll] for (int lane = 0; lane < 4; ++lane) {
      total[lane] = multiply_add(DEPTH == 1 ? x[lane] : x[i], weights[lane], total[lane]);
    }
  }
  return total;
#else
  return merged(total, x);
#endif
}

#if UNROLLS
#define TAP_LOOP [unroll]
#else
#define TAP_LOOP
#endif

struct Run {
  int channel;
  int out_x;
  int out_row;  // counted through the batch

  __init(int item) {
    let blocks = (OUT_W + PIXELS - 1) / PIXELS;
    let block = quotient(item, CHANNELS / LANES);
    channel = modulo(item, CHANNELS / LANES) * LANES;
    out_x = modulo(block, blocks) * PIXELS;
    out_row = quotient(block, blocks);
  }

  bool has(int pixel) { return out_x + pixel < OUT_W; }
  int position(int pixel) {
    return (out_row * OUT_W + out_x + (has(pixel) ? pixel : 0)) * CHANNELS + channel;
  }
};

static Value4 totals[PIXELS];

void absorb_row(Run run, int tap_y, int depth) {
  let columns = (PIXELS - 1) * STEP_W + (WINDOW_W - 1) * DILATION_W + 1;
  let y = modulo(run.out_row, OUT_H) * STEP_H - PAD_H + tap_y * DILATION_H;
  let line = (quotient(run.out_row, OUT_H) * IN_H + y) * IN_W;
  let channel = quotient(run.channel, MULTIPLIER) * DEPTH + depth;
  TAP_LOOP for (int column = 0; column < columns; column += PIXELS == 1 ? DILATION_W : 1) {
    let x = run.out_x * STEP_W - PAD_W + column;
    // Loading without a branch lets the driver issue the whole window's loads at once.
    let inside = uint(y) < uint(IN_H) && uint(x) < uint(IN_W);
    let at = select(inside, line + x, 0) * PITCH + channel;
    let value = select(inside, load_lanes<Input>(arguments.operands[0], at, LANES), Value4(PADDING));
    [unroll] for (int pixel = 0; pixel < PIXELS; ++pixel) {
      let reach = column - pixel * STEP_W;
      if (reach < 0 || modulo(reach, DILATION_W) != 0 || reach >= WINDOW_W * DILATION_W) continue;
      let tap = tap_y * WINDOW_W + quotient(reach, DILATION_W);
      totals[pixel] = absorbed(totals[pixel], value, tap * DEPTH + depth, run.channel);
    }
  }
}

#if SHARES_ROWS
static const int RUNS = THREADS / WINDOW_H;
groupshared Value4 row_totals[PIXELS * THREADS];

KERNEL {
  let tap_y = quotient(int(local), RUNS);
  let member = modulo(int(local), RUNS);
  let item = group_index(group) * RUNS + member;
  let run = Run(min(item, arguments.count - 1));
  let loaded = load_terms(run.position(min(tap_y, PIXELS - 1)));
  [unroll] for (int pixel = 0; pixel < PIXELS; ++pixel) totals[pixel] = Value4(PADDING);
  [unroll] for (int depth = 0; depth < DEPTH; depth += 4) absorb_row(run, tap_y, depth);
  [unroll] for (int pixel = 0; pixel < PIXELS; ++pixel) {
    row_totals[pixel * THREADS + int(local)] = totals[pixel];
  }
  barrier();
  // There are no more pixels than rows, so each row's thread now finishes at most one.
  if (tap_y >= PIXELS || item >= arguments.count || !run.has(tap_y)) return;
  var total = row_totals[tap_y * THREADS + member];
  [unroll] for (int row = 1; row < WINDOW_H; ++row) {
    total = merged(total, row_totals[tap_y * THREADS + row * RUNS + member]);
  }
  finish(run.position(tap_y), completed(total), loaded);
}

#else
KERNEL {
  let item = group_index(group) * THREADS + int(local);
  if (item >= arguments.count) return;
  let run = Run(item);
  [unroll] for (int pixel = 0; pixel < PIXELS; ++pixel) totals[pixel] = Value4(PADDING);
  [loop] for (int depth = 0; depth < DEPTH; depth += 4) {
    [loop] for (int first = 0; first < WINDOW_H; first += ROWS_AT_ONCE) {
      [unroll] for (int i = 0; i < ROWS_AT_ONCE; ++i) absorb_row(run, first + i, depth);
    }
  }

  Loaded loaded[PIXELS];
  [unroll] for (int pixel = 0; pixel < PIXELS; ++pixel) {
    loaded[pixel] = load_terms(run.position(pixel));
  }
  [unroll] for (int pixel = 0; pixel < PIXELS; ++pixel) {
    if (run.has(pixel)) finish(run.position(pixel), completed(totals[pixel]), loaded[pixel]);
  }
}
#endif
