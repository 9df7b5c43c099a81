// Float16 attention on matrix units. A subgroup owns FRAGMENT_M queries and takes KEYS keys at a
// time. Fragments do not say which thread holds which row, so the scores pass through shared
// memory, where SHARERS threads work on each query's row.

static const int SHARERS = SUBGROUP / FRAGMENT_M;
static const int OCTETS = KEYS / 8 / SHARERS;  // of scores, for each thread

static const int K_PITCH = KEY_SIZE / 8 + 1;
static const int V_PITCH = VALUE_SIZE / 8 + 1;
static const int SCORE_PITCH = KEYS / 4 + 1;
static const int WEIGHT_PITCH = KEYS / 8 + 1;
static const int RESULT_PITCH = VALUE_SIZE / 4 + 1;
static const int V_START = KEYS * K_PITCH;
static const int SCORE_START = V_START + KEYS * V_PITCH;
static const int WEIGHT_START = SCORE_START + QUERIES * SCORE_PITCH;

static uint4 next_k[SLOTS(KEYS * KEY_SIZE / 8)];
static uint4 next_v[SLOTS(KEYS * VALUE_SIZE / 8)];
static vector<Mask.Stored, 4> masks[2 * OCTETS];

void fetch_keys(Head own, int start, int thread) {
  EACH_CELL(KEYS, KEY_SIZE / 8) {
    let at = line_and_place(thread, slot, KEY_SIZE / 8);
    next_k[slot] = load_cell(arguments.operands[1], own.k_row(start + at.x) + at.y * 8);
  }
  EACH_CELL(KEYS, VALUE_SIZE / 8) {
    let at = line_and_place(thread, slot, VALUE_SIZE / 8);
    next_v[slot] = load_cell(arguments.operands[2], own.v_row(start + at.x) + at.y * 8);
  }
}

void share_keys(int thread) {
  EACH_CELL(KEYS, KEY_SIZE / 8) {
    let at = line_and_place(thread, slot, KEY_SIZE / 8);
    cells[at.x * K_PITCH + at.y] = next_k[slot];
  }
  EACH_CELL(KEYS, VALUE_SIZE / 8) {
    let at = line_and_place(thread, slot, VALUE_SIZE / 8);
    cells[V_START + at.x * V_PITCH + at.y] = next_v[slot];
  }
}

// Which four of a row's scores a thread's `quad` is.
int quad_place(int thread, int quad) {
  return (quad / 2 * SHARERS + modulo(thread, SHARERS)) * 2 + quad % 2;
}

void fetch_masks(Head own, int start, int thread) {
  let i = quotient(thread, SHARERS);
  [unroll] for (int quad = 0; quad < 2 * OCTETS; ++quad) {
    let key = start + quad_place(thread, quad) * 4;
    if (MASK_ALIGNED != 0) {
      let at = own.mask_row(i) + min(key, KEY_COUNT - 4);
      masks[quad] = fetch<Mask>(arguments.operands[3], at, 4, 1, true);
    } else {
      [ForceUnroll] for (int lane = 0; lane < 4; ++lane) {
        masks[quad][lane] = own.mask(i, key + lane);
      }
    }
  }
}

float across_sharers(float value, int thread, bool largest) {
  [unroll] for (int distance = 1; distance < SHARERS; distance *= 2) {
    let other = WaveReadLaneAt(value, modulo(thread, SUBGROUP) ^ distance);
    value = largest ? max(value, other) : value + other;
  }
  return value;
}

// Turns a row of products into weights, and leaves in its place the factor by which the earlier
// sums shrink.
void weigh_row(Head own, int start, int thread, inout float largest, inout float total) {
  let i = quotient(thread, SHARERS);
  let row = SCORE_START + i * SCORE_PITCH;
  float4 scores[2 * OCTETS];
  var raised = largest;
  [unroll] for (int quad = 0; quad < 2 * OCTETS; ++quad) {
    let place = quad_place(thread, quad);
    var four = asfloat(cells[row + place]);
    [ForceUnroll] for (int lane = 0; lane < 4; ++lane) {
      four[lane] = own.score(four[lane], masks[quad][lane], i, start + place * 4 + lane);
      raised = max(raised, four[lane]);
    }
    scores[quad] = four;
  }
  raised = across_sharers(raised, thread, true);
  let decay = weight(largest, raised);
  largest = raised;
  total *= decay;
  [unroll] for (int octet = 0; octet < OCTETS; ++octet) {
    let place = octet * SHARERS + modulo(thread, SHARERS);
    uint16_t4 bits[2];
    [ForceUnroll] for (int key = 0; key < 8; ++key) {
      let share = weight(scores[2 * octet + key / 4][key % 4], raised);
      total += share;
      bits[key / 4][key % 4] = Float16.encode(share);
    }
    cells[WEIGHT_START + i * WEIGHT_PITCH + place] = uint4(packed(bits[0]), packed(bits[1]));
    if (place >= FRAGMENT_N / 8) continue;
    cells[row + 2 * place] = uint4(asuint(decay));
    cells[row + 2 * place + 1] = uint4(asuint(decay));
  }
}

KERNEL {
  let own = Head(group_index(group));
  let thread = thread_index(local);
  let first_row = quotient(thread, SUBGROUP) * FRAGMENT_M;
  let score_rows = SCORE_START + first_row * SCORE_PITCH;

  fetch_keys(own, 0, thread);
  EACH_CELL(QUERIES, KEY_SIZE / 8) {
    let at = line_and_place(thread, slot, KEY_SIZE / 8);
    cells[at.x * K_PITCH + at.y] = load_cell(arguments.operands[0], own.q_row(at.x) + at.y * 8);
  }
  barrier();
  LeftFragment queries[KEY_SIZE / FRAGMENT_K];
  [unroll] for (int e = 0; e < KEY_SIZE; e += FRAGMENT_K) {
    let at = first_row * K_PITCH + e / 8;
    queries[e / FRAGMENT_K] = LeftFragment.Load<BY_ROWS>(cells, at, K_PITCH);
  }
  SumFragment sums[VALUE_SIZE / FRAGMENT_N];
  [unroll] for (int n = 0; n < VALUE_SIZE / FRAGMENT_N; ++n) sums[n] = SumFragment(0.0);
  var largest = NO_SCORE;
  var total = 0.0;

  [loop] for (int start = 0; start < own.key_end(); start += KEYS) {
    fetch_masks(own, start, thread);
    barrier();
    share_keys(thread);
    barrier();
    if (start + KEYS < own.key_end()) fetch_keys(own, start + KEYS, thread);
    [unroll] for (int key = 0; key < KEYS; key += FRAGMENT_N) {
      var products = SumFragment(0.0);
      [unroll] for (int e = 0; e < KEY_SIZE; e += FRAGMENT_K) {
        let k = RightFragment.Load<BY_COLUMNS>(cells, key * K_PITCH + e / 8, K_PITCH);
        products = coopMatMulAdd<float, false>(queries[e / FRAGMENT_K], k, products);
      }
      products.Store<BY_ROWS>(cells, score_rows + key / 4, SCORE_PITCH);
    }
    barrier();
    weigh_row(own, start, thread, largest, total);
    barrier();
    let decay = SumFragment.Load<BY_ROWS>(cells, score_rows, SCORE_PITCH);
    [unroll] for (int n = 0; n < VALUE_SIZE / FRAGMENT_N; ++n) sums[n] = sums[n] * decay;
    [unroll] for (int key = 0; key < KEYS; key += FRAGMENT_K) {
      let at = WEIGHT_START + first_row * WEIGHT_PITCH + key / 8;
      let weights = LeftFragment.Load<BY_ROWS>(cells, at, WEIGHT_PITCH);
      [unroll] for (int n = 0; n < VALUE_SIZE / FRAGMENT_N; ++n) {
        let v_at = V_START + key * V_PITCH + n * FRAGMENT_N / 8;
        let v = RightFragment.Load<BY_ROWS>(cells, v_at, V_PITCH);
        sums[n] = coopMatMulAdd<float, false>(weights, v, sums[n]);
      }
    }
  }

  // Each row's total goes in the cell that pads it.
  barrier();
  [unroll] for (int n = 0; n < VALUE_SIZE / FRAGMENT_N; ++n) {
    sums[n].Store<BY_ROWS>(cells, first_row * RESULT_PITCH + n * FRAGMENT_N / 4, RESULT_PITCH);
  }
  total = across_sharers(total, thread, false);
  if (modulo(thread, SHARERS) == 0) {
    cells[(quotient(thread, SHARERS) + 1) * RESULT_PITCH - 1] = uint4(asuint(total));
  }
  barrier();
  EACH_CELL(QUERIES, VALUE_SIZE / 4) {
    let at = line_and_place(thread, slot, VALUE_SIZE / 4);
    let row_total = asfloat(cells[(at.x + 1) * RESULT_PITCH - 1].x);
    own.store_results(at.x, at.y * 4, asfloat(cells[at.x * RESULT_PITCH + at.y]), row_total);
  }
}
