// The device's cooperative matrices: float16 factors and float32 sums, held by one subgroup.

using namespace linalg;

typealias LeftFragment =
    CoopMat<half, MemoryScope.Subgroup, FRAGMENT_M, FRAGMENT_K, CoopMatMatrixUse.MatrixA>;
typealias RightFragment =
    CoopMat<half, MemoryScope.Subgroup, FRAGMENT_K, FRAGMENT_N, CoopMatMatrixUse.MatrixB>;
typealias SumFragment = CoopMat<float, MemoryScope.Subgroup, FRAGMENT_M, FRAGMENT_N,
                                CoopMatMatrixUse.MatrixAccumulator>;
typealias HalfFragment = CoopMat<half, MemoryScope.Subgroup, FRAGMENT_M, FRAGMENT_N,
                                 CoopMatMatrixUse.MatrixAccumulator>;

static const CoopMatMatrixLayout BY_ROWS = CoopMatMatrixLayout.RowMajor;
static const CoopMatMatrixLayout BY_COLUMNS = CoopMatMatrixLayout.ColumnMajor;

SumFragment multiply_add(LeftFragment a, RightFragment b, SumFragment c) {
  return coopMatMulAdd<float, false>(a, b, c);
}

// lavapipe counts a subgroup's barrier as one of the work group's, which goes wrong in a branch that
// other subgroups skip. Its threads run in step anyway.
void subgroup_barrier() {
#if IS_SOFTWARE
  GroupMemoryBarrier();
#else
  GroupMemoryBarrierWithWaveSync();
#endif
}

uint2 packed(uint16_t4 bits) { return uint2(bits.xz) | uint2(bits.yw) << 16; }
