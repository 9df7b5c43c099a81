// Attention in ordinary arithmetic. For each THREADS keys, a thread first scores one key against
// all the queries, then adds one run of columns over its slice of those keys' values.

static const int RUNS = VALUE_SIZE / LANES;
static const int SLICES = THREADS / RUNS;
static const int DEPTH = KEY_SIZE / KEY_LANES;

groupshared float4 queries[QUERIES * DEPTH];
groupshared float weights[QUERIES * THREADS];
groupshared float4 slice_sums[THREADS];

#define EACH_QUERY [unroll] for (int i = 0; i < QUERIES; ++i)

KERNEL {
  let own = Head(group_index(group));
  let thread = thread_index(local);
  let slice = quotient(thread, RUNS);
  let column = modulo(thread, RUNS) * LANES;
  for (int run = thread; run < QUERIES * DEPTH; run += THREADS) {
    let at = own.q_row(quotient(run, DEPTH)) + modulo(run, DEPTH) * KEY_LANES;
    queries[run] = load_lanes<Input>(arguments.operands[0], at, KEY_LANES);
  }
  float largest[QUERIES];
  float totals[QUERIES];
  float4 sums[QUERIES];
  EACH_QUERY {
    largest[i] = NO_SCORE;
    totals[i] = 0;
    sums[i] = float4(0);
  }

  [loop] for (int start = 0; start < own.key_end(); start += THREADS) {
    barrier();
    float4 products[QUERIES];
    EACH_QUERY products[i] = float4(0);
    for (int first = 0; first < DEPTH; first += RUNS_AHEAD) {
      [unroll] for (int ahead = 0; ahead < RUNS_AHEAD; ++ahead) {
        let at = own.k_row(start + thread) + (first + ahead) * KEY_LANES;
        let k = load_lanes<Input>(arguments.operands[1], at, KEY_LANES);
        EACH_QUERY products[i] = fma(queries[i * DEPTH + first + ahead], k, products[i]);
      }
    }
    EACH_QUERY {
      let parts = products[i];
      let product = KEY_LANES == 1 ? parts.x : (parts.x + parts.y) + (parts.z + parts.w);
      let score = own.score(product, own.mask(i, start + thread), i, start + thread);
      let raised = max(largest[i], team_max(score, thread));
      let decay = weight(largest[i], raised);
      weights[i * THREADS + thread] = weight(score, raised);
      totals[i] = fma(totals[i], decay, weight(score, raised));
      sums[i] *= decay;
      largest[i] = raised;
    }
    barrier();
    let keys = slice < SLICES ? min(THREADS, own.key_end() - start) : 0;
    for (int first = slice; first < keys; first += 4 * SLICES) {
      [ForceUnroll] for (int ahead = 0; ahead < 4; ++ahead) {
        let key = first + ahead * SLICES;
        let at = own.v_row(start + key) + column;
        let bits = fetch<Input>(arguments.operands[2], at, LANES, 1, VALUES_ALIGNED != 0);
        let v = decode4<Input>(bits);
        if (key < keys) EACH_QUERY sums[i] = fma(float4(weights[i * THREADS + key]), v, sums[i]);
      }
    }
  }

  EACH_QUERY {
    let total = team_sum(totals[i], thread);
    slice_sums[thread] = sums[i];
    barrier();
    if (slice == 0) {
      for (int other = 1; other < SLICES; ++other) sums[i] += slice_sums[other * RUNS + thread];
      own.store_results(i, column, sums[i], total);
    }
    barrier();
  }
}
