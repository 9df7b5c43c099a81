// Group norm of x [outer, PIXELS, CHANNELS], whose pixels lie PITCH apart, in three kernels.
//
// The first and the last pass over x. A work group takes WIDTH runs of LANES channels in SPAN
// pixels, and a thread keeps to one run, so that what it knows of its channels stays in registers.
//
// Deviations are summed from a nearby value, and merged by Chan's formula. Sums of plain squares
// would lose the variance of values that lie far from zero.

#define EACH_LANE [unroll] for (int lane = 0; lane < LANES; ++lane)

#if !MERGES
static const int ROWS = THREADS / WIDTH;

struct Share {
  int outer;
  int part;
  int channel;
  int row;    // among the threads with these channels
  int first;  // pixel
  int end;    // of the work group's pixels

  __init(int group, int thread) {
    let slabs = quotient(CHANNELS + WIDTH * LANES - 1, WIDTH * LANES);
    channel = (modulo(group, slabs) * WIDTH + modulo(thread, WIDTH)) * LANES;
    part = modulo(quotient(group, slabs), PARTS);
    outer = quotient(group, slabs * PARTS);
    row = quotient(thread, WIDTH);
    first = part * SPAN + row;
    end = min(part * SPAN + SPAN, PIXELS);
  }

  // Past the end, the last pixel again.
  int position(int pixel) { return outer * PIXELS + min(pixel, end - 1); }
  Value4 read(int pixel) {
    let at = position(pixel) * PITCH + min(channel, CHANNELS - LANES);
    return load_lanes<Input>(arguments.operands[0], at, LANES);
  }
};
#endif

#if MEASURES
// To [outer, CHANNELS, PARTS, 2]: each part's mean, and its sum of squared deviations.

groupshared Value4 shared_means[THREADS];
groupshared Value4 shared_squares[THREADS];
groupshared Value shared_counts[THREADS];

KERNEL {
  let thread = int(local);
  let share = Share(group_index(group), thread);
  let origin = share.read(share.first);
  var sum = Value4(0);
  var squares = Value4(0);
  for (int pixel = share.first; pixel < share.end; pixel += BATCH * ROWS) {
    Value4 x[BATCH];
    [unroll] for (int i = 0; i < BATCH; ++i) x[i] = share.read(pixel + i * ROWS);
    [unroll] for (int i = 0; i < BATCH; ++i) {
      let deviation = select(pixel + i * ROWS < share.end, x[i] - origin, Value4(0));
      sum += deviation;
      squares += deviation * deviation;
    }
  }
  var count = Value(quotient(max(share.end - share.first, 0) + ROWS - 1, ROWS));
  let shift = sum / max(count, Value(1));
  var mean = origin + shift;
  squares -= sum * shift;

  [unroll] for (int distance = ROWS / 2; distance > 0; distance /= 2) {
    if (share.row >= distance && share.row < 2 * distance) {
      shared_means[thread] = mean;
      shared_squares[thread] = squares;
      shared_counts[thread] = count;
    }
    barrier();
    if (share.row < distance) {
      let other = thread + distance * WIDTH;
      let gap = shared_means[other] - mean;
      let weight = shared_counts[other] / max(count + shared_counts[other], Value(1));
      squares += shared_squares[other] + gap * (gap * (count * weight));
      mean += gap * weight;
      count += shared_counts[other];
    }
  }
  if (share.row != 0 || share.channel >= CHANNELS) return;
  EACH_LANE {
    let at = 2 * ((share.outer * CHANNELS + share.channel + lane) * PARTS + share.part);
    store<Total>(arguments.output, at, mean[lane]);
    store<Total>(arguments.output, at + 1, squares[lane]);
  }
}

#elif MERGES
// From that to [outer, 2, CHANNELS]: for each channel its group's mean, and the inverse of its
// deviation. A work group takes one group of MEMBERS channels.

KERNEL {
  let thread = thread_index(local);
  let cells = MEMBERS * PARTS;
  let first = 2 * group_index(group) * cells;
  let origin = load<Input>(arguments.operands[0], first);
  let elements = Value(MEMBERS) * Value(PIXELS);
  Value sum = 0;
  for (int cell = thread; cell < cells; cell += THREADS) {
    let count = Value(min(SPAN, PIXELS - modulo(cell, PARTS) * SPAN));
    sum += count * op_subtract(load<Input>(arguments.operands[0], first + 2 * cell), origin);
  }
  let mean = origin + team_sum(sum, thread) / elements;
  Value squares = 0;
  for (int cell = thread; cell < cells; cell += THREADS) {
    let count = Value(min(SPAN, PIXELS - modulo(cell, PARTS) * SPAN));
    let gap = op_subtract(load<Input>(arguments.operands[0], first + 2 * cell), mean);
    squares += load<Input>(arguments.operands[0], first + 2 * cell + 1) + count * gap * gap;
  }
  let variance = max(team_sum(squares, thread), Value(0)) / elements;
  let scale = op_divide(Value(1), op_sqrt(variance + EPSILON));
  let channel = group_index(group) * MEMBERS;
  let at = channel + quotient(channel, CHANNELS) * CHANNELS;
  for (int member = thread; member < MEMBERS; member += THREADS) {
    store<Input>(arguments.output, at + member, mean);
    store<Input>(arguments.output, at + CHANNELS + member, scale);
  }
}

#else
// Normalises x by those, and applies the formula. SPAN is BATCH * ROWS.

KERNEL {
  let share = Share(group_index(group), int(local));
  if (share.channel >= CHANNELS) return;
  let at = 2 * share.outer * CHANNELS + share.channel;
  let mean = load_lanes<Total>(arguments.operands[1], at, LANES);
  let scale = load_lanes<Total>(arguments.operands[1], at + CHANNELS, LANES);
  Value4 x[BATCH];
  Loaded loaded[BATCH];
  // Ahead of the stores, which the driver dare not move a load across.
  [unroll] for (int i = 0; i < BATCH; ++i) {
    x[i] = share.read(share.first + i * ROWS);
    loaded[i] = load_terms(share.position(share.first + i * ROWS), share.channel);
  }
  [unroll] for (int i = 0; i < BATCH; ++i) {
    let pixel = share.first + i * ROWS;
    EACH_LANE x[i][lane] = op_multiply(op_subtract(x[i][lane], mean[lane]), scale[lane]);
    if (pixel < share.end) finish(share.position(pixel), x[i], loaded[i], share.channel);
  }
}
#endif
