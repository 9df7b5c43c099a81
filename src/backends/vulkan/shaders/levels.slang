// Reads quantised weights, as lowering/levels.h lays them out. A quad is four columns.

static const int LEVEL_CELLS = LEVEL_BITS / 4;  // in a quad's run of eight rows

uint4* level_cells(Address base, int quad, int run) {
  return (uint4*)(base + Address(uint((quad * LEVEL_RUNS + run) * LEVEL_CELLS)) * 16);
}

// Lines are counted in 8 bytes. The zero points are the line after the scales.
Address grid_line(Address base, int quad, int run, int line) {
  let lines = (quad * GRID_GROUPS + quotient(run, GROUP_RUNS)) * (1 + HAS_ZEROS) + line;
  return base + Address(uint(GRID_START + lines * (GRID_BYTES / 2))) * 8;
}

float grid_value(uint bits) {
  if (GRID_IS_HALF != 0) return Half.decode(uint16_t(bits));
  return asfloat(GRID_BYTES == 2 ? bits << 16 : bits);
}

float load_grid_value(Address line, int lane) {
  return grid_value(GRID_BYTES == 2 ? load<UInt16>(line, lane) : load<UInt32>(line, lane));
}

// A quad's scales and zero points for one run.
struct Grid {
  uint4 scales;
  uint4 zeros;

  __init(Address base, int quad, int run) {
    scales = fetch_line(grid_line(base, quad, run, 0));
    zeros = HAS_ZEROS != 0 ? fetch_line(grid_line(base, quad, run, 1)) : uint4(0);
  }

  float scale(int lane) { return pick(scales, lane); }
  float zero(int lane) { return pick(zeros, lane); }

  static uint4 fetch_line(Address line) {
    if (GRID_BYTES == 2) return uint4(loadAligned<8>((uint2*)line), 0, 0);
    return loadAligned<16>((uint4*)line);
  }
  static float pick(uint4 line, int lane) {
    return grid_value(GRID_BYTES == 2 ? line[lane >> 1] >> 16 * (lane & 1) : line[lane]);
  }
};

// The level in a word's low 16 bits from `shift` on, less the zero point. Converting an integer is
// slow, so the level becomes the last whole digits of a float instead, which is as exact.
float centred(uint word, int shift, float zero) {
  let power = uint(127 + 23 - shift) << 23;
  // NVIDIA's cards mask and merge in one instruction only if at most one constant shows.
  let raised = asfloat(word & uint((1 << LEVEL_BITS) - 1) << shift | power + hidden_zero());
  let level = op_subtract(raised, asfloat(power + (uint(COMMON_ZERO) << shift)));
  return HAS_ZEROS != 0 ? op_subtract(level, zero) : level;
}

// Four rows of a column, from a word of bytes or the low half of a word of nibbles.
float4 centred4(uint word, float zero) {
  if (LEVEL_BITS == 4) {
    return float4(centred(word, 0, zero), centred(word, 4, zero), centred(word, 8, zero),
                  centred(word, 12, zero));
  }
  return float4(centred(word, 0, zero), centred(word, 8, zero), centred(word >> 16, 0, zero),
                centred(word >> 16, 8, zero));
}

// The weights of a column in the four rows from `k` on, for the tiled products.
vector<Input.Stored, 4> dequantized(Address base, int k, int column) {
  let quad = column >> 2;
  let run = k >> 3;
  let part = k >> 2 & 1;
  let words = (uint*)level_cells(base, quad, run) + (column & 3);
  let word = LEVEL_BITS == 4 ? words[0] >> 16 * part : words[4 * part];
  let zero = HAS_ZEROS != 0 ? load_grid_value(grid_line(base, quad, run, 1), column & 3) : 0;
  let weights = centred4(word, zero) * load_grid_value(grid_line(base, quad, run, 0), column & 3);
  vector<Input.Stored, 4> bits;
  [ForceUnroll] for (int i = 0; i < 4; ++i) {
    bits[i] = Input.encode(K % 4 == 0 || k + i < K ? weights[i] : 0);
  }
  return bits;
}
