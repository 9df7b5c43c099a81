// Softmax, layer norm or RMS norm along the middle axis of x [outer, LENGTH, INNER]. TEAM threads
// share a row, and take STEPS runs of LANES elements each. With IN_REGISTERS, x is read once.
//
// For a group norm, x is [outer, LENGTH / MEMBERS, INNER, MEMBERS], with GAP after each pixel.

#if IN_REGISTERS
static Value4 held[STEPS];
// The formula's terms are loaded this many steps early: the driver dare not move a load across a
// store, and the first ones arrive while the team works.
static const int AHEAD = 4;
#define EACH_STEP [unroll] for (int step = 0; step < STEPS; ++step)
#else
static const int AHEAD = 1;
#define EACH_STEP for (int step = 0; step < STEPS; ++step)
#endif
#define EACH_LANE [unroll] for (int lane = 0; lane < LANES; ++lane)

struct Share {
  int row_start;
  int member;

  int column(int step) { return (step * TEAM + member) * LANES; }
  bool has(int step) { return STEPS * TEAM * LANES == LENGTH || column(step) < LENGTH; }
  int position(int step) {
    let at = has(step) ? column(step) : 0;
    return row_start + quotient(at, MEMBERS) * MEMBERS * INNER + modulo(at, MEMBERS);
  }
  Value4 read(int step) {
    let at = position(step) + (GAP == 0 ? 0 : quotient(position(step), MEMBERS * INNER) * GAP);
    return load_lanes<Input>(arguments.operands[0], at, LANES);
  }
  Value4 at(int step) {
#if IN_REGISTERS
    return held[step];
#else
    return read(step);
#endif
  }
};

// Exact, or in a row of one element a driver could take x - x for 0, even if x is NaN.
Value transformed(Value x, Value centre) {
#if SOFTMAX
  return op_exp(op_subtract(x, centre));
#else
  return op_subtract(x, centre);
#endif
}

Value find_centre(Share share, int thread) {
#if SOFTMAX
  var largest = share.at(0).x;
  EACH_STEP {
    let x = share.at(step);
    EACH_LANE largest = max(largest, x[lane]);
  }
  return team_max(largest, thread);
#else
  if (CENTRES == 0) return 0;
  Value sum = 0;
  EACH_STEP {
    let x = share.at(step);
    if (share.has(step)) EACH_LANE sum += x[lane];
  }
  return op_divide(team_sum(sum, thread), Value(LENGTH));
#endif
}

KERNEL {
  let thread = thread_index(local);
  let own_row = group_index(group) * (THREADS / TEAM) + quotient(thread, TEAM);
  let row = min(own_row, arguments.count - 1);
  let row_start = quotient(row, INNER) * LENGTH * INNER + modulo(row, INNER) * MEMBERS;
  let share = Share(row_start, modulo(thread, TEAM));
#if IN_REGISTERS
  EACH_STEP held[step] = share.read(step);
#endif
  Loaded loaded[AHEAD];
  [ForceUnroll] for (int step = 0; step < AHEAD; ++step) {
    if (step < STEPS) loaded[step] = load_terms(share.position(step));
  }
  let centre = find_centre(share, thread);
  Value sum = 0;
  EACH_STEP {
    var x = share.at(step);
    EACH_LANE x[lane] = transformed(x[lane], centre);
    if (share.has(step)) EACH_LANE sum += SOFTMAX != 0 ? x[lane] : x[lane] * x[lane];
#if IN_REGISTERS
    held[step] = x;
#endif
  }
  sum = team_sum(sum, thread);
#if !SOFTMAX
  sum = op_sqrt(sum / Value(LENGTH) + EPSILON);
#endif
  let scale = op_divide(Value(1), sum);
  if (own_row != row) return;
  EACH_STEP {
    let current = loaded[step % AHEAD];
    if (step + AHEAD < STEPS) loaded[step % AHEAD] = load_terms(share.position(step + AHEAD));
    var x = share.at(step);
#if !IN_REGISTERS
    EACH_LANE x[lane] = transformed(x[lane], centre);
#endif
    if (share.has(step)) finish(share.position(step), x * scale, current);
  }
}
