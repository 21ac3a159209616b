// Folds `count` parts of a stage from `from` on. There is at least one, and at most a strip.

HELPER Part fold_in_turn(const Env* env, const Stage* stage, u64 from, u64 count) {
  Part total = get(stage, from);
  for (u64 k = 1; k < count; ++k) total = combine(env, total, get(stage, from + k));
  return total;
}

#if COMMUTES
// A loop that was unrolled first would no longer be vectorised.
#define LANES_OF_WAYS _Pragma("GCC unroll 1")

// Each of WAYS lanes takes its turn.
HELPER Part fold_stage(const Env* env, Stage* stage, u64 from, u64 count) {
  if (count < WAYS) return fold_in_turn(env, stage, from, count);
  Ways ways;
  const u64 whole = count / WAYS * WAYS;
  LANES_OF_WAYS for (u64 l = 0; l < WAYS; ++l) put_way(&ways, l, get(stage, from + l));
  for (u64 k = from + WAYS; k < from + whole; k += WAYS) {
    LANES_OF_WAYS for (u64 l = 0; l < WAYS; ++l) {
      put_way(&ways, l, combine(env, get_way(&ways, l), get(stage, k + l)));
    }
  }
#pragma GCC unroll 8
  for (u64 half = WAYS / 2; half > 0; half /= 2) {
    LANES_OF_WAYS for (u64 l = 0; l < half; ++l) {
      put_way(&ways, l, combine(env, get_way(&ways, l), get_way(&ways, half + l)));
    }
  }
  if (whole == count) return get_way(&ways, 0);
  return combine(env, get_way(&ways, 0), fold_in_turn(env, stage, from + whole, count - whole));
}
#else
// Neighbours are combined level by level, into the stage's second strip.
HELPER Part fold_stage(const Env* env, Stage* stage, u64 from, u64 count) {
  for (u64 to = STRIP; count >= WAYS; from = to, count -= count / 2, to += count) {
    INDEPENDENT for (u64 k = 0; k < count / 2; ++k) {
      put(stage, to + k, combine(env, get(stage, from + 2 * k), get(stage, from + 2 * k + 1)));
    }
    if (count % 2) put(stage, to + count / 2, get(stage, from + count - 1));
  }
  return fold_in_turn(env, stage, from, count);
}
#endif
