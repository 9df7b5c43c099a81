// Pooling and depthwise convolution, channels last. A thread makes LANES channels of PIXELS
// neighbouring pixels, which share the columns that their windows have in common.
// Weights lie as [WINDOW_H, WINDOW_W, CHANNELS]; MULTIPLIER output channels read one of x.

Value4 absorbed(Value4 total, Value4 x, int tap, int channel) {
#if WEIGHTED
  let weights = load_lanes<Input>(arguments.operands[1], tap * CHANNELS + channel, LANES);
  [ForceUnroll] for (int i = 0; i < 4; ++i) total[i] = multiply_add(x[i], weights[i], total[i]);
  return total;
#elif AVERAGES
  return total + x;
#else
  [unroll] for (int lane = 0; lane < LANES; ++lane) total[lane] = op_maximum(total[lane], x[lane]);
  return total;
#endif
}

#if UNROLLS
#define TAP_LOOP [unroll]
#else
#define TAP_LOOP
#endif

KERNEL {
  let item = group_index(group) * THREADS + int(local);
  if (item >= arguments.count) return;
  let blocks = (OUT_W + PIXELS - 1) / PIXELS;
  let columns = (PIXELS - 1) * STEP_W + (WINDOW_W - 1) * DILATION_W + 1;
  let channel = modulo(item, CHANNELS / LANES) * LANES;
  let block = quotient(item, CHANNELS / LANES);
  let out_x = modulo(block, blocks) * PIXELS;
  let out_row = quotient(block, blocks);
  let image = quotient(out_row, OUT_H);

  Value4 totals[PIXELS];
  [unroll] for (int pixel = 0; pixel < PIXELS; ++pixel) totals[pixel] = Value4(PADDING);
  TAP_LOOP for (int tap_y = 0; tap_y < WINDOW_H; ++tap_y) {
    let y = modulo(out_row, OUT_H) * STEP_H - PAD_H + tap_y * DILATION_H;
    TAP_LOOP for (int column = 0; column < columns; column += PIXELS == 1 ? DILATION_W : 1) {
      let x = out_x * STEP_W - PAD_W + column;
      // Loading without a branch lets the driver issue the whole window's loads at once.
      let inside = uint(y) < uint(IN_H) && uint(x) < uint(IN_W);
      let source = select(inside, (image * IN_H + y) * IN_W + x, 0) * (CHANNELS / MULTIPLIER);
      let at = source + quotient(channel, MULTIPLIER);
      let read = load_lanes<Input>(arguments.operands[0], at, LANES);
      let value = select(inside, read, Value4(PADDING));
      [unroll] for (int pixel = 0; pixel < PIXELS; ++pixel) {
        let reach = column - pixel * STEP_W;
        if (reach < 0 || modulo(reach, DILATION_W) != 0 || reach >= WINDOW_W * DILATION_W) continue;
        let tap = tap_y * WINDOW_W + quotient(reach, DILATION_W);
        totals[pixel] = absorbed(totals[pixel], value, tap, channel);
      }
    }
  }

  let first = (out_row * OUT_W + out_x) * CHANNELS + channel;
  Loaded loaded[PIXELS];
  [unroll] for (int pixel = 0; pixel < PIXELS; ++pixel) {
    loaded[pixel] = load_terms(out_x + pixel < OUT_W ? first + pixel * CHANNELS : first);
  }
  [unroll] for (int pixel = 0; pixel < PIXELS; ++pixel) {
    var total = totals[pixel];
#if AVERAGES
    [unroll] for (int lane = 0; lane < LANES; ++lane) {
      total[lane] = op_divide(total[lane], Value(WINDOW_H * WINDOW_W));
    }
#endif
    if (out_x + pixel < OUT_W) finish(first + pixel * CHANNELS, total, loaded[pixel]);
  }
}
