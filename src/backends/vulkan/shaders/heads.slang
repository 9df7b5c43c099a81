// What the attention kernels share. A work group takes QUERIES queries of one head through the
// keys, keeping for each query the largest score so far and sums relative to it, so that the scores
// never go to memory.

static const float NO_SCORE = -1.0 / 0.0;

struct Head {
  int batch;
  int head;
  int first_query;

  __init(int group) {
    let blocks = (QUERY_COUNT + QUERIES - 1) / QUERIES;
    first_query = modulo(group, blocks) * QUERIES;
    head = modulo(quotient(group, blocks), HEADS);
    batch = quotient(group, blocks * HEADS);
  }

  // Queries and keys past the end repeat the last ones.
  int query(int i) { return min(first_query + i, QUERY_COUNT - 1); }
  int key_end() { return CAUSAL != 0 ? min(KEY_COUNT, query(QUERIES - 1) + 1) : KEY_COUNT; }
  int key_row(int key) { return min(key, key_end() - 1); }
  int q_row(int i) { return batch * Q_0 + head * Q_1 + query(i) * Q_2; }
  int k_row(int key) { return batch * K_0 + quotient(head, SHARING) * K_1 + key_row(key) * K_2; }
  int v_row(int key) { return batch * V_0 + quotient(head, SHARING) * V_1 + key_row(key) * V_2; }
  int mask_row(int i) { return batch * MASK_0 + head * MASK_1 + query(i) * MASK_2; }

  Mask.Stored mask(int i, int key) {
    if (MASKED == 0) return 0;
    return *element_at<Mask>(arguments.operands[3], mask_row(i) + key_row(key) * MASK_3);
  }

  float score(float product, Mask.Stored mask_bits, int i, int key) {
    // Exact, or a driver could fuse it into `weight`, where the largest score would then not cancel.
    let scaled = op_multiply(product, SCALE);
    let added = Mask.decode(mask_bits);
    let masked = select(SELECTS != 0 & added <= HIDDEN, added, op_add(scaled, added));
    let score = MASKED != 0 ? masked : scaled;
    let is_present = KEY_COUNT % KEYS == 0 | key < KEY_COUNT;
    return select(is_present & (CAUSAL == 0 | key <= query(i)), score, NO_SCORE);
  }

  void store_results(int i, int column, float4 sums, float total) {
    if (first_query + i >= QUERY_COUNT) return;
    let position = ((batch * QUERY_COUNT + query(i)) * HEADS + head) * VALUE_SIZE + column;
    let is_zero = (NAN_IF_BLIND == 0 & total == 0) | (ZERO_IF_NAN != 0 & isnan(total));
    finish(position, select(is_zero, float4(0), sums * (1 / total)), load_terms(position));
  }
};

// exp(score - largest), and zero when there is no score yet. The built-in's error grows only as
// the weight vanishes.
float weight(float score, float largest) {
  return exp(score - select(largest == NO_SCORE, 0.0, largest));
}
