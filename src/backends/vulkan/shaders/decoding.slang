// Attention with few queries, which takes as long as reading the keys and values does. A work group
// takes one of SPLITS parts of one head's keys, for ROWS of the queries and heads that share it.
// TEAM threads share a key, a run each, and the teams meet only at the end.

static const int TEAMS = THREADS / TEAM;

groupshared float4 shared_sums[ROWS * THREADS * 2];
groupshared float2 shared_scores[ROWS * TEAMS];  // the largest, and the total weight

// Unrolled by Slang, or NVIDIA's compiler keeps the arrays in memory.
#define EACH_ROW [ForceUnroll] for (int i = 0; i < ROWS; ++i)
#define EACH_AHEAD [ForceUnroll] for (int ahead = 0; ahead < AHEAD; ++ahead)

bool has(int column, int size) { return size == TEAM * RUN || column < size; }

struct Share {
  int batch;
  int key_head;
  int first_row;
  int split;
  int begin;
  int end;

  __init(int group) {
    let tiles = quotient(SHARING * QUERY_COUNT + ROWS - 1, ROWS);
    first_row = modulo(group, tiles) * ROWS;
    split = modulo(quotient(group, tiles), SPLITS);
    key_head = modulo(quotient(group, tiles * SPLITS), KEY_HEADS);
    batch = quotient(group, tiles * SPLITS * KEY_HEADS);
    var span = int2(0, CAUSAL != 0 ? min(KEY_COUNT, QUERY_COUNT) : KEY_COUNT);
    if (HAS_SPANS != 0) {
      let own = batch * SPAN_STEP;
      let spans = arguments.loads[0];
      span = int2(load<Int32>(spans, own), min(span.y, load<Int32>(spans, own + 1)));
    }
    let round = AHEAD * TEAMS;
    let length = quotient(quotient(max(span.y - span.x, 0) + SPLITS - 1, SPLITS) + round - 1, round);
    begin = span.x + split * length * round;
    end = min(span.y, begin + length * round);
  }

  // Rows past the end repeat the last one.
  bool has_row(int i) { return first_row + i < SHARING * QUERY_COUNT; }
  int row(int i) { return has_row(i) ? first_row + i : SHARING * QUERY_COUNT - 1; }
  int head(int i) { return key_head * SHARING + modulo(row(i), SHARING); }
  int query(int i) { return quotient(row(i), SHARING); }

  Mask.Stored mask(int i, int key) {
    let at = batch * MASK_0 + head(i) * MASK_1 + query(i) * MASK_2 + key * MASK_3;
    return *element_at<Mask>(arguments.operands[3], at);
  }

  float score(float product, float added, int i, int key) {
    // Exact, or a driver could fuse it into `weight`, where the largest score would then not cancel.
    let scaled = op_multiply(product, SCALE);
    let masked = select(SELECTS != 0 & added <= HIDDEN, added, op_add(scaled, added));
    let is_seen = key < end & (CAUSAL == 0 | key <= query(i));
    return select(is_seen, MASKED != 0 ? masked : scaled, NO_SCORE);
  }
};

// What a thread reads of the next keys. Past the end, or past a head's size, it is zeros.
static RunBits next_keys[AHEAD];
static RunBits next_values[AHEAD];
static Mask.Stored next_masks[AHEAD * ROWS];

void fetch_keys(Share own, int first, int column) {
  EACH_AHEAD {
    let key = first + ahead * TEAMS;
    let k_row = own.batch * K_0 + own.key_head * K_1 + key * K_2 + column;
    let v_row = own.batch * V_0 + own.key_head * V_1 + key * V_2 + column;
    next_keys[ahead] = next_values[ahead] = {};
    EACH_ROW next_masks[ahead * ROWS + i] = 0;
    if (key >= own.end) continue;
    if (has(column, KEY_SIZE)) next_keys[ahead] = fetch_run<Input>(arguments.operands[1], k_row);
    if (has(column, VALUE_SIZE)) next_values[ahead] = fetch_run<Input>(arguments.operands[2], v_row);
    if (MASKED != 0) EACH_ROW next_masks[ahead * ROWS + i] = own.mask(i, key);
  }
}

void store_row(Share own, int i, int column) {
  Partial all = {};
  if (own.begin < own.end) {
    EACH(team, TEAMS) all.largest = max(all.largest, shared_scores[i * TEAMS + team].x);
    EACH(team, TEAMS) {
      let scores = shared_scores[i * TEAMS + team];
      let at = (i * 2 + (column >> 2 & 1)) * THREADS + team * TEAM + (column >> 3);
      all.add({shared_sums[at], scores.x, scores.y});
    }
  }
  let row = (own.batch * QUERY_COUNT + own.query(i)) * KEY_HEADS * SHARING + own.head(i);
  if (IS_SPLIT == 0) {
    all.store_results(row, column);
    return;
  }
  let line = partial_line(row, own.split);
  put<Float32>(arguments.output, line + column, 4, 1, true, asuint(all.sums));
  if (column != 0) return;
  put<Float32>(arguments.output, line + VALUE_SIZE, 4, 1, true,
               asuint(float4(all.largest, all.total, 0, 0)));
}

KERNEL {
  let own = Share(group_index(group));
  let thread = thread_index(local);
  let team = quotient(thread, TEAM);
  let column = modulo(thread, TEAM) * RUN;
  Run queries[ROWS];
  Run sums[ROWS];
  float largest[ROWS];
  float totals[ROWS];
  EACH_ROW {
    let at = own.batch * Q_0 + own.head(i) * Q_1 + own.query(i) * Q_2 + column;
    queries[i] = sums[i] = {};
    if (has(column, KEY_SIZE)) queries[i] = load_run<Input>(arguments.operands[0], at);
    largest[i] = NO_SCORE;
    totals[i] = 0;
  }

  fetch_keys(own, own.begin + team, column);
  [loop] for (int start = own.begin; start < own.end; start += AHEAD * TEAMS) {
    let keys = next_keys;
    let values = next_values;
    let masks = next_masks;
    if (start + AHEAD * TEAMS < own.end) fetch_keys(own, start + AHEAD * TEAMS + team, column);
    float scores[AHEAD * ROWS];
    EACH_AHEAD {
      let k = decode_run<Input>(keys[ahead]);
      EACH_ROW {
        let product = team_sum(add_products(queries[i], k, 0), thread);
        let added = Mask.decode(masks[ahead * ROWS + i]);
        scores[ahead * ROWS + i] = own.score(product, added, i, start + ahead * TEAMS + team);
      }
    }
    EACH_ROW {
      var raised = largest[i];
      EACH_AHEAD raised = max(raised, scores[ahead * ROWS + i]);
      let decay = weight(largest[i], raised);
      sums[i] = {sums[i].low * decay, sums[i].high * decay};
      totals[i] *= decay;
      largest[i] = raised;
    }
    EACH_AHEAD {
      let v = decode_run<Input>(values[ahead]);
      EACH_ROW {
        let share = weight(scores[ahead * ROWS + i], largest[i]);
        sums[i] = {fma(v.low, float4(share), sums[i].low), fma(v.high, float4(share), sums[i].high)};
        totals[i] += share;
      }
    }
  }

  EACH_ROW {
    shared_sums[i * 2 * THREADS + thread] = sums[i].low;
    shared_sums[(i * 2 + 1) * THREADS + thread] = sums[i].high;
    if (column == 0) shared_scores[i * TEAMS + team] = float2(largest[i], totals[i]);
  }
  barrier();
  [loop] for (int place = thread * 4; place < ROWS * VALUE_SIZE; place += THREADS * 4) {
    let i = quotient(place, VALUE_SIZE);
    if (own.has_row(i)) store_row(own, i, modulo(place, VALUE_SIZE));
  }
}
