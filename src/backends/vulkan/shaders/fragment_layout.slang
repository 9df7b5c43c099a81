// Matrix units whose fragments are known to lie as NVIDIA's do, so that kernels can build them from
// plain words and keep their sums in plain floats. A warp is 32 threads: eight lines of four. With
// `line` and `quad` for a thread's place, and a word for two adjacent float16 along K:
//
//   left  16x16  x, y: rows `line` and `line + 8`, word `quad`;  z, w: the same, word `quad + 4`
//   right 16x8   column `line`, words `quad` and `quad + 4`
//   sums  16x8   x, y: row `line`, columns `2 * quad` and the next;  z, w: the same, row `line + 8`
//
// EMULATES does the same through shared memory, so that the kernels can be tested on any device.
// All of a work group's threads must then make the same calls.

using namespace linalg;

static const int WARP = 32;

half2 halves(uint word) { return bit_cast<half2>(word); }
uint word_of(half low, half high) { return bit_cast<uint>(half2(low, high)); }

#if EMULATES
// lavapipe takes minutes to compile that many barriers in a row.
#define EACH(index, count) [loop] for (int index = 0; index < (count); ++index)
#define EACH_FIXED(index, count) EACH(index, count)

static int own_thread;
static uint4 covered[2];

int enter(uint local) { return own_thread = int(local); }

// Each thread borrows two cells, since a kernel may have taken all of shared memory.
void show(uint4 first, uint4 second) {
  barrier();
  covered = {cells[own_thread], cells[THREADS + own_thread]};
  cells[own_thread] = first;
  cells[THREADS + own_thread] = second;
  barrier();
}

void restore() { show(covered[0], covered[1]); }

float2 times_columns(uint left, uint first, uint second) {
  let x = float2(halves(left));
  return float2(dot(x, float2(halves(first))), dot(x, float2(halves(second))));
}

typealias Left = uint4;
typealias Right = uint2;

Left left_of(uint4 words) { return words; }
Right right_of(uint2 words) { return words; }

float4 multiply_add(Left left, Right right, float4 sums) {
  show(left, right.xyxy);
  let columns = THREADS + (own_thread & -WARP) + (own_thread & 3) * 8;
  [ForceUnroll] for (int quad = 0; quad < 4; ++quad) {
    let rows = cells[(own_thread & -4) + quad];
    let a = cells[columns + quad];
    let b = cells[columns + 4 + quad];
    sums += float4(times_columns(rows.x, a.x, b.x), times_columns(rows.y, a.x, b.x)) +
            float4(times_columns(rows.z, a.y, b.y), times_columns(rows.w, a.y, b.y));
  }
  restore();
  return sums;
}

uint4 load_rights(int start, int pitch, bool k_is_inner) {
  var words = uint4(0);
  [ForceUnroll] for (int i = 0; i < 8; ++i) {
    let k_and_column = int2((own_thread & 3) * 2 + i % 2 + i / 2 % 2 * 8,
                            (own_thread >> 2 & 7) + i / 4 * 8);
    let at = k_is_inner ? k_and_column.yx : k_and_column;
    let word = cells[start + at.x * pitch + (at.y >> 3)][at.y >> 1 & 3];
    words[i / 2] |= (word >> (at.y & 1) * 16 & 0xffff) << i % 2 * 16;
  }
  return words;
}

float from_neighbour(float value, uint distance) {
  show(asuint(value), 0);
  let other = asfloat(cells[own_thread ^ distance].x);
  restore();
  return other;
}

bool any_in_warp(bool value) {
  show(uint(value), 0);
  var found = false;
  for (int i = 0; i < THREADS; ++i) found |= cells[i].x != 0;
  restore();
  return found;
}

#else
// NVIDIA's compiler declines to unroll a long body, and then leaves every array that the loop
// indexes in memory. Slang unrolls the loops whose count it knows.
#define EACH(index, count) [unroll] for (int index = 0; index < (count); ++index)
#define EACH_FIXED(index, count) [ForceUnroll] for (int index = 0; index < (count); ++index)

typealias Left = CoopMat<half, MemoryScope.Subgroup, 16, 16, CoopMatMatrixUse.MatrixA>;
typealias Right = CoopMat<half, MemoryScope.Subgroup, 16, 8, CoopMatMatrixUse.MatrixB>;
typealias Rights = CoopMat<half, MemoryScope.Subgroup, 16, 16, CoopMatMatrixUse.MatrixB>;
typealias Sums = CoopMat<float, MemoryScope.Subgroup, 16, 8, CoopMatMatrixUse.MatrixAccumulator>;

int enter(uint local) { return thread_index(local); }

// The driver makes no instructions of these copies.
Left left_of(uint4 words) {
  var left = Left(0.0h);
  EACH_FIXED(e, 8) left[e] = halves(words.xzyw[e / 2])[e % 2];
  return left;
}

Right right_of(uint2 words) {
  var right = Right(0.0h);
  EACH_FIXED(e, 4) right[e] = halves(words[e / 2])[e % 2];
  return right;
}

float4 multiply_add(Left left, Right right, float4 sums) {
  var all = Sums(0.0);
  EACH_FIXED(e, 4) all[e] = sums[e];
  all = coopMatMulAdd<float, false>(left, right, all);
  return float4(all[0], all[1], all[2], all[3]);
}

// Two right fragments, side by side, from 16 lines of `cells`.
uint4 load_rights(int start, int pitch, bool k_is_inner) {
  let x = k_is_inner ? Rights.Load<CoopMatMatrixLayout.ColumnMajor>(cells, start, pitch)
                     : Rights.Load<CoopMatMatrixLayout.RowMajor>(cells, start, pitch);
  return uint4(word_of(x[0], x[1]), word_of(x[2], x[3]), word_of(x[4], x[5]), word_of(x[6], x[7]));
}

float from_neighbour(float value, uint distance) {
  return spirv_asm {
    OpCapability GroupNonUniformShuffle;
    result:$$float = OpGroupNonUniformShuffleXor Subgroup $value $distance;
  };
}

bool any_in_warp(bool value) { return WaveActiveAnyTrue(value); }
#endif

// As `line_and_place`, but spare threads repeat the last line: a branch would keep the driver from
// overlapping what lies on either side of it.
int2 cell_or_last(int thread, int slot, int lines, int width) {
  let at = line_and_place(thread, slot, width);
  return int2((slot + 1) * THREADS <= lines * width ? at.x : min(at.x, lines - 1), at.y);
}
