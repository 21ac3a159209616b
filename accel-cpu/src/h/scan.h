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

// Scans the parts from `from` to `to`, and joins them to those before. Each step waits for the last,
// so four runs go abreast unless steps are quick. `strips` piles the totals of the strips so far.
HELPER void scan_strip(const Env* env, Stage* stage, Part* strips, Part* prefix, u64 from, u64 to) {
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
    Part before = *prefix, own = before;
    for (u64 way = 0, start = from; way < 4; ++way, start += run) {
      const Part total = get(stage, FIRST + start + run - 1);
      if (start > 0) prepend(env, stage, before, start, start + run);
      own = way > 0 ? combine(env, own, total) : total;
      before = from > 0 ? combine(env, *prefix, own) : own;
    }
    *prefix = close_pile(env, strips, 1, from / STRIP, own);
    pile(env, strips, 1, from / STRIP, own);
  }
  scan_in_turn(env, stage, from + 4 * run > 0 ? from + 4 * run : 1, to);
}
