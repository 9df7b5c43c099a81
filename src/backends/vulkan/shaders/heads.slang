// What the attention kernels share. A work group takes QUERIES queries of one head through the
// keys, keeping for each query the largest score so far and sums relative to it, so that the scores
// never go to memory.

static const float NO_SCORE = -1.0 / 0.0;
static const float LOG2_E = 1.44269504;
// Weights that are relative to a score behind the largest stay under 2 to this power.
static const float HEADROOM = 8;

// With no mask to add, the scale can wait for the exponent's own factor.
bool scales_late() { return MASKED == 0 && SCALE > 1e-20 && SCALE < 1e20; }
float exponent_unit() { return scales_late() ? SCALE * LOG2_E : LOG2_E; }

// Exact, so that the largest score cancels however large it is.
float exponent(float score, float base) { return op_subtract(score, base) * exponent_unit(); }

float4 normalized(float4 sums, float total) {
  let is_zero = (NAN_IF_BLIND == 0 & total == 0) | (ZERO_IF_NAN != 0 & isnan(total));
  return select(bool4(is_zero), float4(0), sums * (1 / total));
}

struct Head {
  int batch;
  int head;
  int first_query;

  __init(int group) {
    let blocks = (QUERY_COUNT + QUERIES - 1) / QUERIES;
    // Under a causal mask the last queries take longest, so they start first.
    first_query = (blocks - 1 - modulo(group, blocks)) * QUERIES;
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

  // For keys that exist. `skip` is a constant, which can then be part of the instruction.
  Mask.Stored mask_within(int i, int key, int skip) {
    if (MASKED == 0) return 0;
    let first = Address(element_at<Mask>(arguments.operands[3], mask_row(i) + key * MASK_3));
    return *element_at<Mask>(first, skip * MASK_3);
  }

  float masked(float product, Mask.Stored mask_bits) {
    // Exact, or a driver could fuse it into `weight`, where the largest score would then not cancel.
    let scaled = op_multiply(product, SCALE);
    let added = Mask.decode(mask_bits);
    if (MASKED == 0) return scaled;
    return select(SELECTS != 0 & added <= HIDDEN, added, op_add(scaled, added));
  }

  bool sees(int i, int key) {
    return (KEY_COUNT % KEYS == 0 | key < KEY_COUNT) & (CAUSAL == 0 | key <= query(i));
  }

  float score(float product, Mask.Stored mask_bits, int i, int key) {
    return select(sees(i, key), masked(product, mask_bits), NO_SCORE);
  }

  void store_means(int i, int column, float4 means) {
    if (first_query + i >= QUERY_COUNT) return;
    let position = ((batch * QUERY_COUNT + query(i)) * HEADS + head) * VALUE_SIZE + column;
    finish(position, means, load_terms(position));
  }

  void store_results(int i, int column, float4 sums, float total) {
    store_means(i, column, normalized(sums, total));
  }
};

// exp(score - largest), and zero when there is no score yet. The built-in's error grows only as
// the weight vanishes.
float weight(float score, float largest) {
  return exp(score - select(largest == NO_SCORE, 0.0, largest));
}
