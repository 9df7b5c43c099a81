// What every kernel receives. A kernel's source is, in order: its types, specialisation
// constants and parameters, this file, its formula, and the kernel's own files.
//
// A size or stride in capitals is a constant or a parameter, as the graph's sizes are fixed or vary.
// So it cannot size an array, bound an unrolled loop or initialise a `static const`; tiles can.
//
// The formula (formula.cpp) stores LANES results, from a position in the packed output on:
//   Loaded load_terms(int position, int column = 0)
//   void finish(int position, Value4 results, Loaded loaded, int column = 0)
// A product's positions count whole rows instead, and it names the column apart. The driver then
// sees that the rows of a tile share their bias.

import elements;

struct Arguments {
  Address output;
  Address operands[4];
  Address loads[9];
  Address parameters;
  int first_group;  // a long kernel is dispatched in pieces
  int count;        // of the outermost items, so that a new batch size needs no new pipeline
};

[vk::push_constant] Arguments arguments;

int parameter(int index) { return load<Int32>(arguments.parameters, index); }

typealias Value = Input.Value;
typealias Value4 = vector<Value, 4>;

// NVIDIA's compiler (580) can take a float `x != 0` as false when costly work depends on it. It
// does not where it cannot see the zero.
uint hidden_zero() { return uint(arguments.count) >> 31; }

// A formula's constant, from the specialisation constant that holds its bits. Drivers fold 0, the
// infinities and NaN by their own rules (lavapipe's x / 0 is garbage), so those are hidden.
E.Value scalar<E : IElement>(uint64_t bits) {
  let exponent = bits & E.EXPONENT;
  let is_special = E.EXPONENT != 0 && (exponent == 0 || exponent == E.EXPONENT);
  return E.decode(__intCast<E.Stored>(is_special ? bits + hidden_zero() : bits));
}

int group_index(uint3 group) { return arguments.first_group + int(group.x); }

// SUBGROUP is the size of every subgroup, or 1 where the device cannot promise one.
int thread_index(uint local) {
#if HAS_SUBGROUPS
  let subgroup = spirv_asm {
    OpCapability GroupNonUniform;
    result:$$uint = OpLoad builtin(SubgroupId:uint);
  };
  return int(subgroup) * SUBGROUP + int(WaveGetLaneIndex());
#else
  return int(local);
#endif
}

void barrier() { GroupMemoryBarrierWithGroupSync(); }

// The work group shares out a table of `lines` by `width` cells, and a thread has one in each slot.
#define SLOTS(cells) (((cells) + THREADS - 1) / THREADS)
#define EACH_CELL(lines, width)                                        \
  [unroll] for (int slot = 0; slot < SLOTS((lines) * (width)); ++slot) \
    if ((slot + 1) * THREADS <= (lines) * (width) || slot * THREADS + thread < (lines) * (width))

// Where that cell lies, so written that the slot's part is constant if it can be.
int2 line_and_place(int thread, int slot, int width) {
  let cell = THREADS % width != 0 ? thread + slot * THREADS : thread;
  let skipped = THREADS % width != 0 ? 0 : slot * (THREADS / width);
  return int2(quotient(cell, width) + skipped, modulo(cell, width));
}

#define KERNEL                                     \
  [shader("compute")] [numthreads(THREADS, 1, 1)] \
  void main(uint3 group : SV_GroupID, uint local : SV_GroupIndex)
