// Combines one value from each of TEAM neighbouring threads, and gives all of them the result.
// Every thread of the work group must take part.

groupshared Value team_values[THREADS];

Value combined(Value a, Value b, bool largest) { return largest ? max(a, b) : a + b; }

Value across_team(Value value, int thread, bool largest) {
#if HAS_SUBGROUPS
  [unroll] for (int distance = 1; distance < min(TEAM, SUBGROUP); distance *= 2) {
    value = combined(value, WaveReadLaneAt(value, modulo(thread, SUBGROUP) ^ distance), largest);
  }
#endif
  // Each round through shared memory widens the sets of threads that agree up to 16 times.
  [unroll] for (int agreed = SUBGROUP; agreed < TEAM; agreed *= 16) {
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
