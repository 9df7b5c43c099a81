// What every kernel receives. A kernel's source is, in order: its type parameters and
// specialisation constants, this file, its formula, and the kernel's own files.
//
// The formula (formula.cpp) stores LANES results, from a position in the packed output on:
//   Loaded load_terms(int position)
//   void finish(int position, vector<Value, 4> results, Loaded loaded)

import elements;

struct Arguments {
  Address output;
  Address operands[4];
  Address loads[9];
  int first_group;  // a long kernel is dispatched in pieces
  int count;        // of the outermost items, so that a new batch size needs no new pipeline
};

[vk::push_constant] Arguments arguments;

typealias Value = Input.Value;
typealias Value4 = vector<Value, 4>;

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

#define KERNEL                                     \
  [shader("compute")] [numthreads(THREADS, 1, 1)] \
  void main(uint3 group : SV_GroupID, uint local : SV_GroupIndex)
