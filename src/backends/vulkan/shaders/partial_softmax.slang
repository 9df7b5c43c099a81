// The values that some of a query's keys give it, relative to the largest of their scores.

static const float NO_SCORE = -1.0 / 0.0;

// exp(score - largest), and zero when there is no score yet.
float weight(float score, float largest) {
  return exp(score - select(largest == NO_SCORE, 0.0, largest));
}

struct Partial {
  float4 sums = float4(0);
  float largest = NO_SCORE;
  float total = 0;

  [mutating] void raise(float score) {
    let decay = weight(largest, score);
    sums *= decay;
    total *= decay;
    largest = score;
  }

  // `other` has no larger score.
  [mutating] void add(Partial other) {
    let share = weight(other.largest, largest);
    sums = fma(other.sums, float4(share), sums);
    total = fma(other.total, share, total);
  }

  // For the whole of the keys. Rows count the output's queries and heads.
  void store_results(int row, int column) {
    let position = row * VALUE_SIZE + column;
    let is_zero = (NAN_IF_BLIND == 0 & total == 0) | (ZERO_IF_NAN != 0 & isnan(total));
    finish(position, select(is_zero, float4(0), sums * (1 / total)), load_terms(position));
  }
};

// Between the two kernels, a split's sums lie in a line, followed by its largest score and total.
int partial_line(int row, int split) { return (row * SPLITS + split) * (VALUE_SIZE + 4); }
