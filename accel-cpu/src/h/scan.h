// Scans the parts of a stage in place. The part at position `k` of a block lies at `FIRST + k`.

// Puts `prefix` before each part from `from` to `to`.
HELPER void prepend(const Env* env, Stage* stage, Part prefix, u64 from, u64 to) {
  INDEPENDENT for (u64 k = FIRST + from; k < FIRST + to; ++k) put(stage, k, combine(env, prefix, get(stage, k)));
}

// Goes on from the part before `from`.
HELPER void scan_in_turn(const Env* env, Stage* stage, u64 from, u64 to) {
  Part total = get(stage, FIRST + from - 1);
#pragma GCC unroll 4
  for (u64 k = FIRST + from; k < FIRST + to; ++k) {
    total = combine(env, total, get(stage, k));
    put(stage, k, total);
  }
}

// Scans the parts from `from` to `to`, and joins them to those before. Each step waits for the
// last, so four runs go abreast unless steps are quick.
HELPER void scan_strip(const Env* env, Stage* stage, u64 from, u64 to) {
  const u64 run = !IS_QUICK && to - from >= ABREAST_FROM ? (to - from) / 4 : 0;
  if (run > 0) {
    Part totals[4];
#pragma GCC unroll 4
    for (int way = 0; way < 4; ++way) totals[way] = get(stage, FIRST + from + way * run);
    for (u64 k = FIRST + from + 1; k < FIRST + from + run; ++k) {
#pragma GCC unroll 4
      for (int way = 0; way < 4; ++way) {
        totals[way] = combine(env, totals[way], get(stage, k + way * run));
        put(stage, k + way * run, totals[way]);
      }
    }
    for (u64 start = from > 0 ? from : run; start < from + 4 * run; start += run) {
      prepend(env, stage, get(stage, FIRST + start - 1), start, start + run);
    }
  }
  scan_in_turn(env, stage, from + 4 * run > 0 ? from + 4 * run : 1, to);
}
