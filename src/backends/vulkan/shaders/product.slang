// What the matrix product kernels share: a [batch, count, K] times b [batch, K, N]. In a
// convolution (WINDOWED), a row of a is an output pixel's window, gathered as it is read, and the
// batch is the groups. K may be cut in SPLITS, whose products a later kernel adds up.

typealias Stored4 = vector<Input.Stored, 4>;

// One work group's part.
struct Tile {
  int row;
  int column;
  int batch;
  int split;
  Address a;
  Address b;

  __init(int group) {
    let column_tiles = (N + TILE_N - 1) / TILE_N;
    let row_tiles = quotient(arguments.count + TILE_M - 1, TILE_M);
    let strip = quotient(group, column_tiles);
    let layer = BATCHES * SPLITS == 1 ? 0 : quotient(strip, row_tiles);
    column = modulo(group, column_tiles) * TILE_N;
    row = (strip - layer * row_tiles) * TILE_M;
    batch = modulo(layer, BATCHES);
    split = quotient(layer, BATCHES);
    let offsets = batch_offsets(batch);
    a = Address(element_at<Input>(arguments.operands[0], offsets[0]));
    b = Address(element_at<Input>(arguments.operands[1], offsets[1]));
  }

  int first_k() { return split * SPLIT_K; }
  int end_k() { return SPLITS == 1 ? K : min(K, first_k() + SPLIT_K); }

  // Rows and columns past the end repeat the last ones: their products need not be stored.
  bool has_row(int i) { return row + i < arguments.count; }
  bool has_column(int j) { return N % TILE_N == 0 || column + j < N; }
  int output_row(int i) {
    let layer = GROUPED != 0 ? split : split * BATCHES + batch;
    return layer * arguments.count + min(row + i, arguments.count - 1);
  }
  int output_column(int j) {
    return GROUPED * batch * N + (N % TILE_N == 0 ? column + j : min(column + j, N - LANES));
  }

  Loaded load_at(int i, int j) { return load_terms(output_row(i), output_column(j)); }
  void store_at(int i, int j, Value4 results, Loaded loaded) {
    if (has_row(i) && has_column(j)) finish(output_row(i), results, loaded, output_column(j));
  }

  // Where an element lies. Returns false for one that counts as zero.
  bool find_a(int i, int k, out int offset) {
    let m = min(row + i, arguments.count - 1);
    var present = K % TILE_K == 0 || k < K;
    offset = m * A_ROW + k * A_K;
    if (WINDOWED != 0) {
      let tap = quotient(k, GROUP_CHANNELS);
      let out_row = quotient(m, OUT_W);
      let top = modulo(out_row, OUT_H) * STEP_H - PAD_H;
      let left = modulo(m, OUT_W) * STEP_W - PAD_W;
      let down = quotient(tap, WINDOW_W) * DILATION_H;
      let across = modulo(tap, WINDOW_W) * DILATION_W;
      present = present & uint(top + down) < uint(IN_H) & uint(left + across) < uint(IN_W);
      // The first term is the same for every k, and the second for every row.
      offset = ((quotient(out_row, OUT_H) * IN_H + top) * IN_W + left) * A_ROW +
               ((down * IN_W + across) * A_ROW + modulo(k, GROUP_CHANNELS));
    }
    return present;
  }

  // `width` columns are about to be read from this one on.
  bool find_b(int k, int j, int width, out int offset) {
    offset = k * B_K + (N % TILE_N == 0 ? column + j : min(column + j, N - width)) * B_COLUMN;
    return K % TILE_K == 0 || k < K;
  }

  // Four elements along K.
  Stored4 fetch_a(int i, int k) {
    var bits = Stored4(0);
    int offset;
    if (A_ALIGNED != 0) {
      if (find_a(i, k, offset)) bits = fetch<Input>(a, offset, 4, 1, true);
    } else {
      [ForceUnroll] for (int lane = 0; lane < 4; ++lane) {
        if (find_a(i, k + lane, offset)) bits[lane] = *element_at<Input>(a, offset);
      }
    }
    return bits;
  }

  // Four elements along K, or with B_ALONG_N along N.
  Stored4 fetch_b(int k, int j) {
#if QUANTIZED
    return K % TILE_K == 0 || k < K ? dequantized(b, k, min(column + j, N - 1)) : Stored4(0);
#endif
    var bits = Stored4(0);
    int offset;
    if (B_ALIGNED != 0) {
      if (find_b(k, j, B_ALONG_N != 0 ? 4 : 1, offset)) bits = fetch<Input>(b, offset, 4, 1, true);
    } else {
      [ForceUnroll] for (int lane = 0; lane < 4; ++lane) {
        if (find_b(k + lane * (1 - B_ALONG_N), j + lane * B_ALONG_N, 1, offset)) {
          bits[lane] = *element_at<Input>(b, offset);
        }
      }
    }
    return bits;
  }

  // Stores four results along N. `loaded` is that of the first.
  void store_quad(int i, int j, Value4 results, Loaded loaded) {
    if (LANES == 4) {
      // A row past the end stores the last row's results once more. With no branch between them,
      // a thread's quads can overlap their formulas.
      if (has_column(j)) finish(output_row(i), results, loaded, output_column(j));
      return;
    }
    [loop] for (int lane = 0; lane < 4; ++lane) {
      store_at(i, j + lane, Value4(results[lane]), load_at(i, j + lane));
    }
  }
};
