// Combines one value from each of TEAM neighbouring threads, and gives all of them the result.
// Every thread of the work group must take part.
//
// Slang unrolls the doubling loops. NVIDIA's compiler does not, nor then any loop around them.

groupshared Value team_values[THREADS];

Value combined(Value a, Value b, bool largest) { return largest ? max(a, b) : a + b; }

// Over `count` neighbours in one subgroup.
Value across_lanes(Value value, int count, bool largest) {
#if HAS_SUBGROUPS
  [ForceUnroll] for (uint distance = 1; distance < SUBGROUP; distance *= 2) {
    if (distance >= count) continue;
    let other = spirv_asm {
      OpCapability GroupNonUniformShuffle;
      result:$$Value = OpGroupNonUniformShuffleXor Subgroup $value $distance;
    };
    value = combined(value, other, largest);
  }
#endif
  return value;
}

Value across_team(Value value, int thread, bool largest) {
  value = across_lanes(value, TEAM, largest);
  // Each round through shared memory widens the sets of threads that agree up to 16 times.
  [ForceUnroll] for (int agreed = SUBGROUP; agreed < 256; agreed *= 16) {
    if (agreed >= TEAM) continue;
    let width = min(agreed * 16, TEAM);
    if ((thread & agreed - 1) == 0) team_values[thread] = value;
    barrier();
    let first = thread & ~(width - 1);
    value = team_values[first];
    [unroll] for (int i = agreed; i < width; i += agreed) {
      value = combined(value, team_values[first + i], largest);
    }
    barrier();
  }
  return value;
}

Value team_sum(Value value, int thread) { return across_team(value, thread, false); }
Value team_max(Value value, int thread) { return across_team(value, thread, true); }
