// A depthwise convolution of bytes, channels last. A thread makes LANES channels of one pixel. The
// weights, less their zero points, lie as int16 [WINDOW_H, WINDOW_W, N].

KERNEL {
  let item = group_index(group) * THREADS + int(local);
  if (item >= arguments.count) return;
  let pixel = quotient(item, N / LANES);
  let channel = modulo(item, N / LANES) * LANES;
  let line = quotient(pixel, OUT_W);
  let first = quotient(line, OUT_H) * A_IMAGE + quotient(channel, MULTIPLIER);
  let loaded = load_terms(pixel, channel);
  let zero = int(load<Byte>(arguments.operands[2], 0));
  var sums = int4(0);
  for (int tap_y = 0; tap_y < WINDOW_H; ++tap_y) {
    let y = modulo(line, OUT_H) * STEP_H - PAD_H + tap_y * DILATION_H;
    [unroll] for (int tap_x = 0; tap_x < WINDOW_W; ++tap_x) {
      let x = modulo(pixel, OUT_W) * STEP_W - PAD_W + tap_x * DILATION_W;
      // Loading without a branch lets the driver issue a line's loads at once.
      let inside = uint(y) < uint(IN_H) & uint(x) < uint(IN_W);
      let at = first + select(inside, y * A_LINE + x * A_PIXEL, 0);
      let read = int4(load_lanes<Byte>(arguments.operands[0], at, LANES));
      let tap = (tap_y * WINDOW_W + tap_x) * N + channel;
      sums += select(inside, read - zero, 0) * load_lanes<Int16>(arguments.operands[1], tap, LANES);
    }
  }
  finish(pixel, sums, loaded, channel);
}
