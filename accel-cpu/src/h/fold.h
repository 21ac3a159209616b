// Vectorised reduction of a stage: with several accumulators if the operator commutes, and pairwise
// otherwise.
//
// Each function folds the `count` elements that start at `from`, where `count` is from 1 to STRIP.

HELPER Element fold_sequential(const Env* env, const Stage* stage, u64 from, u64 count) {
  Element acc = get(stage, from);
  for (u64 k = 1; k < count; ++k) acc = combine(env, acc, get(stage, from + k));
  return acc;
}

#if COMMUTES
// A loop that was unrolled first would no longer be vectorised.
#define NO_UNROLL _Pragma("GCC unroll 1")

// Lane `l` accumulates every ACCUMULATORS-th element, and the lanes are then combined as a tree.
HELPER Element fold_stage(const Env* env, Stage* stage, u64 from, u64 count) {
  if (count < ACCUMULATORS) return fold_sequential(env, stage, from, count);
  ElementVector lanes;
  const u64 whole = count / ACCUMULATORS * ACCUMULATORS;
  NO_UNROLL for (u64 l = 0; l < ACCUMULATORS; ++l) put_lane(&lanes, l, get(stage, from + l));
  for (u64 k = from + ACCUMULATORS; k < from + whole; k += ACCUMULATORS) {
    NO_UNROLL for (u64 l = 0; l < ACCUMULATORS; ++l) {
      put_lane(&lanes, l, combine(env, get_lane(&lanes, l), get(stage, k + l)));
    }
  }
#pragma GCC unroll 8
  for (u64 half = ACCUMULATORS / 2; half > 0; half /= 2) {
    NO_UNROLL for (u64 l = 0; l < half; ++l) {
      put_lane(&lanes, l, combine(env, get_lane(&lanes, l), get_lane(&lanes, half + l)));
    }
  }
  if (whole == count) return get_lane(&lanes, 0);
  return combine(env, get_lane(&lanes, 0), fold_sequential(env, stage, from + whole, count - whole));
}
#else
// Combines neighbours level by level, which preserves their order. Each level is written after the
// stage's first strip.
HELPER Element fold_stage(const Env* env, Stage* stage, u64 from, u64 count) {
  for (u64 to = STRIP; count >= ACCUMULATORS; from = to, count -= count / 2, to += count) {
    INDEPENDENT for (u64 k = 0; k < count / 2; ++k) {
      put(stage, to + k, combine(env, get(stage, from + 2 * k), get(stage, from + 2 * k + 1)));
    }
    if (count % 2) put(stage, to + count / 2, get(stage, from + count - 1));
  }
  return fold_sequential(env, stage, from, count);
}
#endif
