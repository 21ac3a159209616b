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

// Scans the parts from `from` to `to`, and joins them to those before. `strips` piles the totals of the
// stretches so far, which make `prefix`.
#if IS_PLAIN && defined(shuffle)
#define FOUR(f, from, by) f(from, by), f(from + 1, by), f(from + 2, by), f(from + 3, by)
#if defined(__AVX512F__) && STRIP >= 16
#define WIDTH 16
#define ORDER(f, by) FOUR(f, 0, by), FOUR(f, 4, by), FOUR(f, 8, by), FOUR(f, 12, by)
#define STEPS STEP(1) STEP(2) STEP(4) STEP(8)
#else
#define WIDTH 8
#define ORDER(f, by) FOUR(f, 0, by), FOUR(f, 4, by)
#define STEPS STEP(1) STEP(2) STEP(4)
#endif
#define EACH_WAY _Pragma("GCC unroll 1") for (u64 l = 0; l < WIDTH; ++l)
#define VECTOR(T, array) *(T __attribute__((vector_size(WIDTH * sizeof(T)), aligned(sizeof(T))))*)(array)
#define PICK(T, field, to, a, b, ...) VECTOR(T, to.field) = shuffle(VECTOR(T, a.field), VECTOR(T, b.field), __VA_ARGS__);
#define EARLIER(l, by) (l < by ? l : l - by)
#define JOINED(l, by) (l < by ? l : WIDTH + l)
// Each lane takes in the one that lies `by` before it.
#define STEP(by)                                                                                \
  EACH_FIELD(PICK, other, own, own, ORDER(EARLIER, by))                                         \
  EACH_WAY put_way(&other, l, combine(env, get_way(&other, l), get_way(&own, l)));              \
  EACH_FIELD(PICK, own, own, other, ORDER(JOINED, by))

// The parts of a vector are scanned in it, so only their totals wait for each other. Those add up
// to `*partial` over a stretch of several strips: each time that a product starts anew, it may pass
// through the subnormal floats, which are slow.
HELPER void scan_strip(const Env* env, Stage* stage, Part* strips, Part* prefix, Part* partial, u64 from, u64 to) {
  const u64 whole = from + (to - from) / WIDTH * WIDTH, start = from / STRETCH * STRETCH;
  Part run = *partial, before = from == start ? *prefix : start > 0 ? combine(env, *prefix, run) : run;
  for (u64 k = from; k < whole; k += WIDTH) {
    Ways own, other;
    EACH_WAY put_way(&own, l, get(stage, FIRST + k + l));
    STEPS
    if (k > 0) {
      EACH_WAY put(stage, FIRST + k + l, combine(env, before, get_way(&own, l)));
    } else {
      EACH_WAY put(stage, FIRST + l, get_way(&own, l));
    }
    run = k > start ? combine(env, run, get_way(&own, WIDTH - 1)) : get_way(&own, WIDTH - 1);
    before = start > 0 ? combine(env, *prefix, run) : run;
  }
  *partial = run;
  if (whole == start + STRETCH) {
    *prefix = close_pile(env, strips, 1, from / STRETCH, run);
    pile(env, strips, 1, from / STRETCH, run);
  }
  scan_in_turn(env, stage, whole > 0 ? whole : 1, to);
}
#else
// Each step waits for the last, so four runs go abreast unless steps are quick. A stretch is one strip.
HELPER void scan_strip(const Env* env, Stage* stage, Part* strips, Part* prefix, Part* partial, u64 from, u64 to) {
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
#endif
