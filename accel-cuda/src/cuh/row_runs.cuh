// Loads and stores of a run of 64 or 128 bytes for each lane, where the runs of a warp lie far apart.
//
// If each lane accessed its own run, every instruction would touch 32 cache lines and fill only half
// a sector of each. Instead, a group of as many lanes as a run has vectors accesses one whole run in
// each instruction, and the group transposes those vectors by shuffles.

template <class T, int N> union Run {
  static constexpr u32 VECTORS = N * sizeof(T) / 16, LANES = 16 / sizeof(T);
  T lanes[N];
  T parts[VECTORS][LANES];
  u32 words[VECTORS][4];

  // Exchanges vector `k` of lane `j` with vector `j` of lane `k`, in each group.
  HELPER void transpose() {
#pragma unroll
    for (u32 bit = 1; bit < VECTORS; bit *= 2) {
      const bool is_high = threadIdx.x & bit;
#pragma unroll
      for (u32 k = 0; k < 4 * VECTORS; ++k) {
        if (k / 4 & bit) continue;
        u32 &low = words[k / 4][k % 4], &high = words[k / 4 | bit][k % 4];
        const u32 other = shuffle<32>(is_high ? low : high, threadIdx.x ^ bit);
        low = is_high ? other : low, high = is_high ? high : other;
      }
    }
  }

  // This lane's vector of the run that lane `k` of its group has at `own`.
  template <class Pointer> static HELPER Pointer share(Pointer own, u32 k) {
    return shuffle<VECTORS>(own, k) + threadIdx.x % VECTORS * LANES;
  }
};

// Whether all the lanes of the warp have reached this point together.
HELPER bool is_converged() {
#ifdef __CUDA_ARCH__
  return __activemask() == FULL_MASK;
#else
  return false;
#endif
}

// Every lane of a warp must call this.
template <class T, int N> HELPER void load_run(T (&lanes)[N], const T* from) {
  Run<T, N> run;
#pragma unroll
  for (u32 k = 0; k < run.VECTORS; ++k) load_aligned(run.parts[k], run.share(from, k));
  run.transpose();
#pragma unroll
  for (int k = 0; k < N; ++k) lanes[k] = run.lanes[k];
}

// Lanes past the end of the rows do not call this.
template <class T, int N> HELPER void store_run(T* to, const T (&lanes)[N]) {
  Run<T, N> run;
#pragma unroll
  for (int k = 0; k < N; ++k) run.lanes[k] = lanes[k];
  if (is_converged()) {
    run.transpose();
#pragma unroll
    for (u32 k = 0; k < run.VECTORS; ++k) store_aligned(run.share(to, k), run.parts[k]);
  } else {
#pragma unroll
    for (u32 k = 0; k < run.VECTORS; ++k) store_aligned(to + k * run.LANES, run.parts[k]);
  }
}
