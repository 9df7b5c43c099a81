// Float16 attention where the fragments' layout is known. A warp owns STRIPS strips of 16 queries,
// and a thread two rows of each. While KEYS keys and values are read from one half of shared
// memory, the next go into the other, and those after them are on their way into registers.
//
// A row's weights are relative to a base, its largest score. With LAGS, that is replaced only when
// another is far above it, so rows are seldom searched and sums seldom scaled. Sums that a branch
// may change take twice the registers, so there must be few of them.

static const bool LAGS = STRIPS * VALUE_CELLS <= 10;

// Heads are padded with zeros to whole fragments.
static const int KEY_STEPS = (KEY_CELLS + 1) / 2;
static const int VALUE_STEPS = (VALUE_CELLS + 1) / 2;
static const int K_PITCH = KEY_STEPS * 2 + 1;
static const int V_PITCH = VALUE_STEPS * 2 + 1;
static const int V_START = KEYS * K_PITCH;
static const int BUFFER = V_START + KEYS * V_PITCH;

static uint4 next_k[SLOTS(KEYS * KEY_CELLS)];
static uint4 next_v[SLOTS(KEYS * VALUE_CELLS)];

static Left queries[STRIPS][KEY_STEPS];
static float4 scores[STRIPS][KEYS / 8];
static float4 sums[STRIPS][VALUE_STEPS * 2];
static float2 bases[STRIPS];
static float2 totals[STRIPS];  // of this thread's columns

void fetch_keys(Head own, int start, int thread) {
  EACH(slot, SLOTS(KEYS * KEY_CELLS)) {
    let at = cell_or_last(thread, slot, KEYS, KEY_CELLS);
    next_k[slot] = load_cell(arguments.operands[1], own.k_row(start + at.x) + at.y * 8);
  }
  EACH(slot, SLOTS(KEYS * VALUE_CELLS)) {
    let at = cell_or_last(thread, slot, KEYS, VALUE_CELLS);
    next_v[slot] = load_cell(arguments.operands[2], own.v_row(start + at.x) + at.y * 8);
  }
}

void share_keys(int buffer, int thread) {
  EACH(slot, SLOTS(KEYS * KEY_CELLS)) {
    let at = cell_or_last(thread, slot, KEYS, KEY_CELLS);
    cells[buffer + at.x * K_PITCH + at.y] = next_k[slot];
  }
  EACH(slot, SLOTS(KEYS * VALUE_CELLS)) {
    let at = cell_or_last(thread, slot, KEYS, VALUE_CELLS);
    cells[buffer + V_START + at.x * V_PITCH + at.y] = next_v[slot];
  }
}

void load_queries(Head own, int row, int quad) {
  EACH_FIXED(m, STRIPS) EACH_FIXED(k, KEY_STEPS) {
    var words = uint4(0);
    EACH_FIXED(i, 4) {
      let cell = k * 2 + i / 2;
      let first = own.q_row(row + m * 16 + i % 2 * 8) + quad * 2;
      let base = Address(element_at<UInt16>(arguments.operands[0], first));
      if (cell < KEY_CELLS) words[i] = *(uint*)element_at<UInt16>(base, cell * 8);
    }
    queries[m][k] = left_of(words);
  }
}

void multiply_keys(int buffer) {
  EACH_FIXED(block, KEYS / 16) {
    EACH_FIXED(j, 2) EACH_FIXED(m, STRIPS) scores[m][block * 2 + j] = float4(0);
    EACH_FIXED(k, KEY_STEPS) {
      let keys = load_rights(buffer + block * 16 * K_PITCH + k * 2, K_PITCH, true);
      EACH_FIXED(j, 2) {
        let n = block * 2 + j;
        let right = right_of(j == 0 ? keys.xy : keys.zw);
        EACH_FIXED(m, STRIPS) scores[m][n] = multiply_add(queries[m][k], right, scores[m][n]);
      }
    }
  }
}

// `row` and `key` are the thread's first, and the products those of its fragment `n`.
float4 masked_scores(Head own, int row, int key, int n, float4 products, bool is_partial) {
  var result = products;
  EACH_FIXED(e, 4) {
    let i = row + e / 2 * 8;
    let skip = n * 8 + e % 2;
    let mask = is_partial ? own.mask(i, key + skip) : own.mask_within(i, key, skip);
    if (!scales_late()) result[e] = own.masked(result[e], mask);
    if (is_partial && !own.sees(i, key + skip)) result[e] = NO_SCORE;
  }
  return result;
}

void mask_scores(Head own, int row, int key, bool is_partial) {
  EACH_FIXED(m, STRIPS) EACH_FIXED(n, KEYS / 8) {
    scores[m][n] = masked_scores(own, row + m * 16, key, n, scores[m][n], is_partial);
  }
}

float2 from_neighbours(float2 value, uint distance) {
  return float2(from_neighbour(value.x, distance), from_neighbour(value.y, distance));
}

void follow_scores() {
  float2 peaks[STRIPS];
  var lead = 0.0;
  EACH_FIXED(m, STRIPS) {
    peaks[m] = max(scores[m][0].xz, scores[m][0].yw);
    EACH_FIXED(n, KEYS / 8 - 1) {
      peaks[m] = max(peaks[m], max(scores[m][n + 1].xz, scores[m][n + 1].yw));
    }
    let leads = peaks[m] - bases[m];
    lead = max(lead, max(leads.x, leads.y));
  }
  if (LAGS && !any_in_warp(!(lead * exponent_unit() <= HEADROOM))) return;
  EACH_FIXED(m, STRIPS) {
    var top = max(bases[m], peaks[m]);
    top = max(top, from_neighbours(top, 1));
    top = max(top, from_neighbours(top, 2));
    let decay = exp2(float2(exponent(bases[m].x, top.x), exponent(bases[m].y, top.y)));
    bases[m] = top;
    totals[m] *= decay;
    EACH_FIXED(n, VALUE_CELLS) sums[m][n] *= decay.xxyy;
  }
}

// Adds them to the totals too.
uint2 weights_of(int m, int n) {
  float4 weights;
  EACH_FIXED(e, 4) weights[e] = exp2(exponent(scores[m][n][e], bases[m][e / 2]));
  totals[m] += weights.xz + weights.yw;
  let narrow = half4(weights);
  return uint2(word_of(narrow.x, narrow.y), word_of(narrow.z, narrow.w));
}

void add_values(int buffer) {
  EACH_FIXED(block, KEYS / 16) {
    Left weights[STRIPS];
    EACH_FIXED(m, STRIPS) {
      weights[m] = left_of(uint4(weights_of(m, block * 2), weights_of(m, block * 2 + 1)));
    }
    EACH_FIXED(step, VALUE_STEPS) {
      let values = load_rights(buffer + V_START + block * 16 * V_PITCH + step * 2, V_PITCH, false);
      EACH_FIXED(j, 2) {
        let n = step * 2 + j;
        if (n >= VALUE_CELLS) continue;
        let right = right_of(j == 0 ? values.xy : values.zw);
        EACH_FIXED(m, STRIPS) sums[m][n] = multiply_add(weights[m], right, sums[m][n]);
      }
    }
  }
}

// Of two fragments' row, neighbours trade a pair, after which each has four adjacent results.
void store_row(Head own, int row, int column, int quad, float2 first, float2 second, float total) {
  let is_odd = (quad & 1) != 0;
  let traded = from_neighbours(is_odd ? first : second, 1);
  let at = column + (is_odd ? 8 : 0) + (quad & 2) * 2;
  let four = is_odd ? float4(traded, second) : float4(first, traded);
  if (at < VALUE_SIZE) own.store_results(row, at, four, total);
}

void store_results(Head own, int row, int quad) {
  EACH_FIXED(m, STRIPS) {
    var total = totals[m] + from_neighbours(totals[m], 1);
    total += from_neighbours(total, 2);
    EACH_FIXED(step, VALUE_STEPS) {
      let first = sums[m][step * 2];
      let second = sums[m][step * 2 + 1];
      store_row(own, row + m * 16, step * 16, quad, first.xy, second.xy, total.x);
      store_row(own, row + m * 16 + 8, step * 16, quad, first.zw, second.zw, total.y);
    }
  }
}

KERNEL {
  let own = Head(group_index(group));
  let thread = enter(local);
  let quad = thread & 3;
  let first_row = quotient(thread, WARP) * STRIPS * 16;
  let row = first_row + (thread >> 2 & 7);
  // The emulation needs every warp to take the same branches.
  let lowest = own.query(EMULATES != 0 ? 0 : first_row);
  let highest = own.query(EMULATES != 0 ? QUERIES - 1 : first_row + STRIPS * 16 - 1);

  fetch_keys(own, 0, thread);
  load_queries(own, row, quad);
  EACH_FIXED(m, STRIPS) {
    EACH_FIXED(n, VALUE_STEPS * 2) sums[m][n] = float4(0);
    totals[m] = float2(0);
    bases[m] = float2(float.minValue);
  }
  if (KEY_CELLS % 2 != 0 && thread < KEYS) {
    EACH_FIXED(i, 2) cells[i * BUFFER + thread * K_PITCH + KEY_CELLS] = uint4(0);
  }
  share_keys(0, thread);
  fetch_keys(own, KEYS, thread);

  var buffer = 0;
  [loop] for (int start = 0; start < own.key_end(); start += KEYS) {
    barrier();
    let is_seen = CAUSAL == 0 || start <= highest;
    if (is_seen) multiply_keys(buffer);
    share_keys(BUFFER - buffer, thread);
    fetch_keys(own, start + 2 * KEYS, thread);
    if (is_seen) {
      if ((KEY_COUNT % KEYS != 0 && start + KEYS > KEY_COUNT) ||
          (CAUSAL != 0 && start + KEYS - 1 > lowest)) {
        mask_scores(own, row, start + quad * 2, true);
      } else if (!scales_late()) {
        mask_scores(own, row, start + quad * 2, false);
      }
      follow_scores();
      add_values(buffer);
    }
    buffer = BUFFER - buffer;
  }
  store_results(own, row, quad);
}
