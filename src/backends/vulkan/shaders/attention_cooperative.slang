// Float16 attention on matrix units. A subgroup owns STRIPS strips of FRAGMENT_M queries, and takes
// KEYS keys at a time. The scores stay in their fragments, where all that is done to them is done
// element by element, since fragments do not say which thread holds which row. So a row's weights
// are relative to a score that was once its largest, which is replaced only when another is far
// above it.

// Heads are padded with zeros to whole fragments.
static const int K_WIDTH = KEY_STEPS * FRAGMENT_K / 8;
static const int V_WIDTH = VALUE_STEPS * FRAGMENT_N / 8;
static const int SCORE_STEPS = KEYS / FRAGMENT_N;

static const int K_PITCH = K_WIDTH + 1;
static const int V_PITCH = V_WIDTH + 1;
static const int V_START = KEYS * K_PITCH;
static const int SCRATCH_START = V_START + KEYS * V_PITCH;
// After the keys and values, each subgroup has room to rearrange a strip.
static const int SCRATCH_PITCH = KEYS / 8 + 1;
static const int RESULT_PITCH = FRAGMENT_N / 4 + 1;

static uint4 next_k[SLOTS(KEYS * K_WIDTH)];
static uint4 next_v[SLOTS(KEYS * V_WIDTH)];

// Unrolled by Slang: NVIDIA's compiler leaves arrays of fragments in memory if it has to do that.
#define EACH(index, count) [ForceUnroll] for (int index = 0; index < (count); ++index)
#define EACH_ELEMENT [unroll] for (int e = 0; e < SumFragment.GetLength(); ++e)

uint4 load_padded(int operand, int row, int cell, int size, int width) {
  if (size != width * 8 && cell * 8 >= size) return uint4(0);
  return load_cell(arguments.operands[operand], row + cell * 8);
}

void fetch_keys(Head own, int start, int thread) {
  EACH_CELL(KEYS, K_WIDTH) {
    let at = line_and_place(thread, slot, K_WIDTH);
    next_k[slot] = load_padded(1, own.k_row(start + at.x), at.y, KEY_SIZE, K_WIDTH);
  }
  EACH_CELL(KEYS, V_WIDTH) {
    let at = line_and_place(thread, slot, V_WIDTH);
    next_v[slot] = load_padded(2, own.v_row(start + at.x), at.y, VALUE_SIZE, V_WIDTH);
  }
}

void share_keys(int thread) {
  EACH_CELL(KEYS, K_WIDTH) {
    let at = line_and_place(thread, slot, K_WIDTH);
    cells[at.x * K_PITCH + at.y] = next_k[slot];
  }
  EACH_CELL(KEYS, V_WIDTH) {
    let at = line_and_place(thread, slot, V_WIDTH);
    cells[V_START + at.x * V_PITCH + at.y] = next_v[slot];
  }
}

// What moves elements between the threads of a subgroup.
struct Shuffler {
  int scratch;
  int lane;

#if HAS_MATRIX2
  static float larger(float a, float b) { return max(a, b); }

  SumFragment largest_in_rows(SumFragment x) { return x.ReduceRow<FRAGMENT_N>(larger); }

  SumFragment coordinates(bool of_rows) {
    if (of_rows) return SumFragment(0.0).MapElement((uint i, uint j, float x) => float(i));
    return SumFragment(0.0).MapElement((uint i, uint j, float x) => float(j));
  }

  void as_factors(SumFragment weights[SCORE_STEPS], out LeftFragment left[KEYS / FRAGMENT_K]) {
    EACH(n, SCORE_STEPS) left[n] = HalfFragment(weights[n]).convertUse<CoopMatMatrixUse.MatrixA>();
  }
#else
  SumFragment largest_in_rows(SumFragment x) {
    x.Store<BY_ROWS>(cells, scratch, SCRATCH_PITCH);
    subgroup_barrier();
    if (lane < FRAGMENT_M) {
      let row = scratch + lane * SCRATCH_PITCH;
      var four = asfloat(cells[row]);
      [ForceUnroll] for (int j = 1; j < FRAGMENT_N / 4; ++j) {
        four = max(four, asfloat(cells[row + j]));
      }
      let largest = max(max(four.x, four.y), max(four.z, four.w));
      [ForceUnroll] for (int j = 0; j < FRAGMENT_N / 4; ++j) cells[row + j] = asuint(largest);
    }
    return take_sums();
  }

  SumFragment coordinates(bool of_rows) {
    if (lane < FRAGMENT_M) {
      [ForceUnroll] for (int j = 0; j < FRAGMENT_N / 4; ++j) {
        let four = of_rows ? float4(lane) : float4(0, 1, 2, 3) + 4 * j;
        cells[scratch + lane * SCRATCH_PITCH + j] = asuint(four);
      }
    }
    return take_sums();
  }

  SumFragment take_sums() {
    subgroup_barrier();
    let sums = SumFragment.Load<BY_ROWS>(cells, scratch, SCRATCH_PITCH);
    subgroup_barrier();
    return sums;
  }

  void as_factors(SumFragment weights[SCORE_STEPS], out LeftFragment left[KEYS / FRAGMENT_K]) {
    EACH(n, SCORE_STEPS) {
      HalfFragment(weights[n]).Store<BY_ROWS>(cells, scratch + n * FRAGMENT_N / 8, SCRATCH_PITCH);
    }
    subgroup_barrier();
    EACH(k, KEYS / FRAGMENT_K) {
      left[k] = LeftFragment.Load<BY_ROWS>(cells, scratch + k * FRAGMENT_K / 8, SCRATCH_PITCH);
    }
    subgroup_barrier();
  }
#endif
};

KERNEL {
  let own = Head(group_index(group));
  let thread = thread_index(local);
  let subgroup = quotient(thread, SUBGROUP);
  let first_row = subgroup * STRIPS * FRAGMENT_M;
  let shuffler = Shuffler(SCRATCH_START + subgroup * FRAGMENT_M * SCRATCH_PITCH,
                          modulo(thread, SUBGROUP));

  fetch_keys(own, 0, thread);
  EACH_CELL(QUERIES, K_WIDTH) {
    let at = line_and_place(thread, slot, K_WIDTH);
    cells[at.x * K_PITCH + at.y] = load_padded(0, own.q_row(at.x), at.y, KEY_SIZE, K_WIDTH);
  }
  barrier();
  LeftFragment queries[STRIPS * KEY_STEPS];
  SumFragment sums[STRIPS * VALUE_STEPS];
  SumFragment totals[STRIPS];  // like `bases`, the same along a row
  SumFragment bases[STRIPS];
  EACH(m, STRIPS) {
    EACH(k, KEY_STEPS) {
      let at = (first_row + m * FRAGMENT_M) * K_PITCH + k * FRAGMENT_K / 8;
      queries[m * KEY_STEPS + k] = LeftFragment.Load<BY_ROWS>(cells, at, K_PITCH);
    }
    EACH(n, VALUE_STEPS) sums[m * VALUE_STEPS + n] = SumFragment(0.0);
    totals[m] = SumFragment(0.0);
    bases[m] = SumFragment(float.minValue);
  }
  barrier();
  let rows = shuffler.coordinates(true);
  let columns = shuffler.coordinates(false);
  share_keys(thread);
  barrier();

  [loop] for (int start = 0; start < own.key_end(); start += KEYS) {
    let has_next = start + KEYS < own.key_end();
    if (has_next) fetch_keys(own, start + KEYS, thread);
    if (CAUSAL == 0 || start <= own.query(first_row + STRIPS * FRAGMENT_M - 1)) {
      SumFragment scores[STRIPS][SCORE_STEPS];
      EACH(n, SCORE_STEPS) {
        EACH(m, STRIPS) scores[m][n] = SumFragment(0.0);
        EACH(k, KEY_STEPS) {
          let at = n * FRAGMENT_N * K_PITCH + k * FRAGMENT_K / 8;
          let keys = RightFragment.Load<BY_COLUMNS>(cells, at, K_PITCH);
          EACH(m, STRIPS) {
            scores[m][n] = multiply_add(queries[m * KEY_STEPS + k], keys, scores[m][n]);
          }
        }
      }

      let is_partial = (KEY_COUNT % KEYS != 0 && start + KEYS > KEY_COUNT) ||
                       (CAUSAL != 0 && start + KEYS - 1 > own.query(first_row));
      if (is_partial) {
        EACH(m, STRIPS) EACH(n, SCORE_STEPS) EACH_ELEMENT {
          let i = first_row + m * FRAGMENT_M + int(rows[e]);
          let key = start + n * FRAGMENT_N + int(columns[e]);
          var score = scores[m][n][e];
          if (!scales_late()) score = own.masked(score, own.mask(i, key));
          scores[m][n][e] = own.sees(i, key) ? score : NO_SCORE;
        }
      } else if (!scales_late()) {
        EACH(m, STRIPS) EACH(n, SCORE_STEPS) EACH_ELEMENT {
          let i = first_row + m * FRAGMENT_M + int(rows[e]);
          let mask = own.mask_within(i, start + int(columns[e]), n * FRAGMENT_N);
          scores[m][n][e] = own.masked(scores[m][n][e], mask);
        }
      }

      SumFragment peaks[STRIPS];
      var excess = 0.0;
      EACH(m, STRIPS) {
        peaks[m] = scores[m][0];
        EACH_ELEMENT {
          var peak = scores[m][0][e];
          EACH(n, SCORE_STEPS) peak = max(peak, scores[m][n][e]);
          peaks[m][e] = peak;
          excess = max(excess, peak - bases[m][e]);
        }
      }
      SumFragment decays[STRIPS];
      EACH(m, STRIPS) decays[m] = SumFragment(1.0);
      if (WaveActiveAnyTrue(!(excess * exponent_unit() <= HEADROOM))) {
        EACH(m, STRIPS) {
          let largest = shuffler.largest_in_rows(peaks[m]);
          EACH_ELEMENT {
            let base = max(bases[m][e], largest[e]);
            decays[m][e] = exp2(exponent(bases[m][e], base));
            bases[m][e] = base;
          }
        }
      }
      // Not in the branch, where the sums would take twice the registers.
      EACH(m, STRIPS) {
        totals[m] = totals[m] * decays[m];
        EACH(n, VALUE_STEPS) sums[m * VALUE_STEPS + n] = sums[m * VALUE_STEPS + n] * decays[m];
      }

      LeftFragment weights[STRIPS][KEYS / FRAGMENT_K];
      EACH(m, STRIPS) {
        EACH(n, SCORE_STEPS) EACH_ELEMENT {
          scores[m][n][e] = exp2(exponent(scores[m][n][e], bases[m][e]));
        }
        shuffler.as_factors(scores[m], weights[m]);
      }
      EACH(k, KEYS / FRAGMENT_K) {
        EACH(m, STRIPS) totals[m] = multiply_add(weights[m][k], RightFragment(1.0h), totals[m]);
        EACH(n, VALUE_STEPS) {
          let at = V_START + k * FRAGMENT_K * V_PITCH + n * FRAGMENT_N / 8;
          let values = RightFragment.Load<BY_ROWS>(cells, at, V_PITCH);
          EACH(m, STRIPS) {
            let i = m * VALUE_STEPS + n;
            sums[i] = multiply_add(weights[m][k], values, sums[i]);
          }
        }
      }
    }
    barrier();
    if (has_next) share_keys(thread);
    barrier();
  }

  // Each subgroup's results leave through its own part of shared memory, a fragment at a time.
  let results = subgroup * FRAGMENT_M * RESULT_PITCH;
  EACH(m, STRIPS) EACH(n, VALUE_STEPS) {
    var means = sums[m * VALUE_STEPS + n];
    EACH_ELEMENT means[e] = normalized(float4(means[e]), totals[m][e]).x;
    means.Store<BY_ROWS>(cells, results, RESULT_PITCH);
    subgroup_barrier();
    [unroll] for (int first = 0; first < FRAGMENT_M * FRAGMENT_N / 4; first += SUBGROUP) {
      let i = quotient(first + shuffler.lane, FRAGMENT_N / 4);
      let quad = modulo(first + shuffler.lane, FRAGMENT_N / 4);
      let column = n * FRAGMENT_N + quad * 4;
      if (i >= FRAGMENT_M || column >= VALUE_SIZE) continue;
      let four = asfloat(cells[results + i * RESULT_PITCH + quad]);
      own.store_means(first_row + m * FRAGMENT_M + i, column, four);
    }
    subgroup_barrier();
  }
}
