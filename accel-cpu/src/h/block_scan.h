// Inclusive scan of one block, in place: a Hillis-Steele scan within SIMD vectors where the
// operator allows, and otherwise interleaved sequential scans.
//
// Element `k` of the block is at index `FIRST + k` of the stage.

// Combines `prefix` into each element from `from` to `to`, as the left operand.
HELPER void prepend(const Env* env, Stage* stage, Element prefix, u64 from, u64 to) {
  INDEPENDENT for (u64 k = FIRST + from; k < FIRST + to; ++k) put(stage, k, combine(env, prefix, get(stage, k)));
}

// Scans sequentially, continuing from the element before `from`.
HELPER void scan_sequential(const Env* env, Stage* stage, u64 from, u64 to) {
  Element acc = get(stage, FIRST + from - 1);
#pragma GCC unroll 4
  for (u64 k = FIRST + from; k < FIRST + to; ++k) {
    acc = combine(env, acc, get(stage, k));
    put(stage, k, acc);
  }
}

// `scan_strip` scans the elements from `from` to `to`, continuing from the earlier ones.
// `leaf_stack` is the reduction stack of the block's finished leaves, and `*prefix` is their fold.
#if IS_VECTORIZABLE && defined(shuffle)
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
#define EACH_LANE _Pragma("GCC unroll 1") for (u64 l = 0; l < WIDTH; ++l)
#define VECTOR(T, array) *(T __attribute__((vector_size(WIDTH * sizeof(T)), aligned(sizeof(T))))*)(array)
#define PICK(T, field, to, a, b, ...) VECTOR(T, to.field) = shuffle(VECTOR(T, a.field), VECTOR(T, b.field), __VA_ARGS__);
#define EARLIER(l, by) (l < by ? l : l - by)
#define JOINED(l, by) (l < by ? l : WIDTH + l)
// Combines each lane with the lane `by` before it.
#define STEP(by)                                                                        \
  EACH_FIELD(PICK, other, own, own, ORDER(EARLIER, by))                                 \
  EACH_LANE put_lane(&other, l, combine(env, get_lane(&other, l), get_lane(&own, l)));  \
  EACH_FIELD(PICK, own, own, other, ORDER(JOINED, by))

// Each vector is scanned in registers, so only the vectors' totals form a dependency chain. They
// accumulate in `*partial` over a leaf of several strips. Leaves are long because a product may
// pass through the slow subnormal floats each time that it restarts.
HELPER void scan_strip(const Env* env, Stage* stage, Element* leaf_stack, Element* prefix, Element* partial, u64 from, u64 to) {
  const u64 whole = from + (to - from) / WIDTH * WIDTH, start = from / SCAN_LEAF * SCAN_LEAF;
  Element run = *partial, before = from == start ? *prefix : start > 0 ? combine(env, *prefix, run) : run;
  for (u64 k = from; k < whole; k += WIDTH) {
    ElementVector own, other;
    EACH_LANE put_lane(&own, l, get(stage, FIRST + k + l));
    STEPS
    if (k > 0) {
      EACH_LANE put(stage, FIRST + k + l, combine(env, before, get_lane(&own, l)));
    } else {
      EACH_LANE put(stage, FIRST + l, get_lane(&own, l));
    }
    run = k > start ? combine(env, run, get_lane(&own, WIDTH - 1)) : get_lane(&own, WIDTH - 1);
    before = start > 0 ? combine(env, *prefix, run) : run;
  }
  *partial = run;
  if (whole == start + SCAN_LEAF) {
    *prefix = stack_fold(env, leaf_stack, 1, from / SCAN_LEAF, run);
    stack_push(env, leaf_stack, 1, from / SCAN_LEAF, run);
  }
  scan_sequential(env, stage, whole > 0 ? whole : 1, to);
}
#else
// Each step depends on the last, so the four quarters of a strip are interleaved unless the
// operator has low latency. A leaf is one strip.
HELPER void scan_strip(const Env* env, Stage* stage, Element* leaf_stack, Element* prefix, Element* partial, u64 from, u64 to) {
  const u64 run = !IS_LOW_LATENCY && to - from >= MIN_INTERLEAVED ? (to - from) / 4 : 0;
  if (run > 0) {
    Element accs[4];
#pragma GCC unroll 4
    for (int quarter = 0; quarter < 4; ++quarter) accs[quarter] = get(stage, FIRST + from + quarter * run);
    for (u64 k = FIRST + from + 1; k < FIRST + from + run; ++k) {
#pragma GCC unroll 4
      for (int quarter = 0; quarter < 4; ++quarter) {
        accs[quarter] = combine(env, accs[quarter], get(stage, k + quarter * run));
        put(stage, k + quarter * run, accs[quarter]);
      }
    }
    Element before = *prefix, own = before;
    for (u64 quarter = 0, start = from; quarter < 4; ++quarter, start += run) {
      const Element acc = get(stage, FIRST + start + run - 1);
      if (start > 0) prepend(env, stage, before, start, start + run);
      own = quarter > 0 ? combine(env, own, acc) : acc;
      before = from > 0 ? combine(env, *prefix, own) : own;
    }
    *prefix = stack_fold(env, leaf_stack, 1, from / STRIP, own);
    stack_push(env, leaf_stack, 1, from / STRIP, own);
  }
  scan_sequential(env, stage, from + 4 * run > 0 ? from + 4 * run : 1, to);
}
#endif
