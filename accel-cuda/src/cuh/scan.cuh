// How threads cooperate in a scan, in one pass over the elements.
//
// As in a fold, `combine` is associative and nothing more, and the grouping depends on positions
// alone. The pass comes as a `Work`: `point` and `tile` compute items, whose `part` is scanned, and
// `finish` and `finish_tile` receive each item again with its results.

template <class Point, class Tile, class Combine, class Finish, class FinishTile> struct Work {
  Point point;
  Tile tile;
  Combine combine;
  Finish finish;
  FinishTile finish_tile;
};

template <class... Parts> HELPER Work<Parts...> make_work(Parts... parts) { return {parts...}; }

// An item, with the fold of the elements through its own and of those before it.
template <class Item> struct Step {
  decltype(Item::part) through, before;
  Item item;
};

// One round of a team, in which each lane has `count` items, and the first `live` lanes have any.
// Each part becomes the fold through it, from the start of `run`. Gives the fold of all before this
// lane, and adds the round to `run`.
template <u32 LANES, class Item, u32 WIDTH, class V, class Combine>
HELPER Run<V> scan_round(Item (&items)[WIDTH], u32 count, u32 live, Run<V>& run, Combine combine) {
  const u32 lane = threadIdx.x % LANES;
#pragma unroll
  for (u32 k = 1; k < WIDTH; ++k) {
    items[k].part = k < count ? combine(items[k - 1].part, items[k].part) : items[k - 1].part;
  }
  V through = scan_lanes<LANES>(items[WIDTH - 1].part, live, combine);
  if (lane < live) through = extend(run, through, combine);
  const V left = from_lane<LANES>(through, lane - 1);
  const Run<V> before = lane > 0 ? Run<V>{left, true} : run;
#pragma unroll
  for (u32 k = 0; k + 1 < WIDTH; ++k) {
    if (k < count) items[k].part = extend(before, items[k].part, combine);
  }
  items[WIDTH - 1].part = through;
  const V last = from_lane<LANES>(through, live - 1);
  if (live > 0) run = {last, true};
  return before;
}

// Finishes the first `count` items of a lane, which follow `within`. All of them follow `prefix`.
template <class I, class Item, u32 WIDTH, class V, class W>
HELPER void finish_lane(I first, u32 count, const Item (&items)[WIDTH], const Run<V>& prefix,
                        const Run<V>& within, W work) {
  Step<Item> steps[WIDTH] = {};
#pragma unroll
  for (u32 k = 0; k < WIDTH; ++k) {
    if (k < count) {
      const V before = k == 0 ? join(prefix, within, work.combine).value : steps[k - (k > 0)].through;
      steps[k] = {extend(prefix, items[k].part, work.combine), before, items[k]};
    }
  }
  if constexpr (WIDTH == 1) {
    if (count == 1) work.finish(first, steps[0]);
  } else {
    if (count == WIDTH) return work.finish_tile(first, steps);
#pragma unroll 1
    for (u32 k = 0; k < count; ++k) work.finish(first + k, pick(steps, k));
  }
}

// A team scans the points from `begin` to `end`, which follow `run`. In each round, its lanes take
// adjacent tiles, and it fetches BATCH rounds at a time. Gives the fold of all. Without `finishes`,
// that is all it does. The range IS_WHOLE if it is a number of batches.
template <u32 LANES, u32 WIDTH, u32 BATCH, bool IS_WHOLE, class I, class V, class W>
HELPER Run<V> scan_range(I begin, I end, Run<V> run, bool finishes, W work) {
  constexpr u32 ROUND = LANES * WIDTH;
#pragma unroll 1
  for (I start = begin; start < end; start += BATCH * ROUND) {
    const I first = start + threadIdx.x % LANES * WIDTH;
    const auto count = [&](u32 r) { return IS_WHOLE ? WIDTH : count_before(first + r * ROUND, end, WIDTH); };
    decltype(work.point(first)) items[BATCH][WIDTH] = {};
#pragma unroll
    for (u32 r = 0; r < BATCH; ++r) fetch(first + r * ROUND, count(r), items[r], work.tile, work.point);
#pragma unroll
    for (u32 r = 0; r < BATCH; ++r) {
      const u32 live = IS_WHOLE ? LANES : (count_before(start + r * ROUND, end, ROUND) + WIDTH - 1) / WIDTH;
      if (live == 0) break;
      const Run<V> before = scan_round<LANES>(items[r], count(r), live, run, work.combine);
      if (finishes) finish_lane(first + r * ROUND, count(r), items[r], Run<V>{}, before, work);
    }
  }
  return run;
}

// Scans and finishes a round in which the first `live` lanes have all their items, and the others none.
template <u32 LANES, class I, class Item, u32 WIDTH, class V, class W>
HELPER void scan_step(I first, u32 live, Item (&items)[WIDTH], Run<V>& run, W work) {
  const bool is_live = threadIdx.x % LANES < live;
  const Run<V> before = scan_round<LANES>(items, is_live ? WIDTH : 0, live, run, work.combine);
  if (is_live) finish_lane(first, WIDTH, items, Run<V>{}, before, work);
}

// A team scans a row of at least one tile, which starts at `offset` in its arrays. Tiles start at aligned
// offsets, and the points before the first and after the last have a lane each. Gives the fold of all.
template <u32 LANES, u32 WIDTH, class V, class I, class W>
HELPER Run<V> scan_skewed(I begin, I end, I offset, W work) {
  static_assert(LANES >= WIDTH, "each end of a row takes one round");
  constexpr u32 ROUND = LANES * WIDTH;
  const u32 lane = threadIdx.x % LANES;
  const I from = begin + (0 - offset) % WIDTH, to = end - (end - from) % WIDTH;
  Run<V> run = {};
  decltype(work.point(begin)) head[1] = {}, tail[1] = {};
  if (begin + lane < from) head[0] = work.point(begin + lane);
  if (to + lane < end) tail[0] = work.point(to + lane);
  // All teams of a warp take as many rounds as any may need.
#pragma unroll 1
  for (I done = 0; done + WIDTH <= end - begin; done += ROUND) {
    const I first = from + done + lane * WIDTH;
    decltype(work.point(begin)) items[WIDTH] = {};
    if (first < to) fetch(first, WIDTH, items, work.tile, work.point);
    if (done == 0) scan_step<LANES>(begin + lane, from - begin, head, run, work);
    scan_step<LANES>(first, count_before(from + done, to, ROUND) / WIDTH, items, run, work);
  }
  scan_step<LANES>(to + lane, end - to, tail, run, work);
  return run;
}

// Block number `index` of `count` scans its part of a row. Each lane has ROUNDS tiles, and room for
// HELD. If that is all, it keeps them while it waits for what precedes it; otherwise it fetches them
// again. The lane that ends the row gets its fold.
template <u32 WARPS, u32 FAN_IN, u32 ROUNDS, u32 HELD, u32 WIDTH, class V, class I, class W>
HELPER Run<V> scan_block(I begin, I end, u32 index, u32 count, u64* slots, u32 epoch, W work) {
  constexpr u32 ROUND = 32 * WIDTH, SPAN = ROUNDS * ROUND;
  const I start = begin + (I)index * (WARPS * SPAN), from = start + threadIdx.x / 32 * SPAN;
  const I first = from + threadIdx.x % 32 * WIDTH, to = from + count_before(from, end, SPAN);
  const bool is_whole = to - from == SPAN;

  decltype(work.point(first)) items[HELD][WIDTH];
  Run<V> own = {}, within[HELD];
  if (is_whole && HELD < ROUNDS) {
    own = scan_range<32, WIDTH, HELD, true>(from, to, own, false, work);
  } else if (is_whole) {
#pragma unroll
    for (u32 r = 0; r < HELD; ++r) fetch(first + r * ROUND, WIDTH, items[r], work.tile, work.point);
#pragma unroll
    for (u32 r = 0; r < HELD; ++r) within[r] = scan_round<32>(items[r], WIDTH, 32, own, work.combine);
  } else {
    // The warp that ends a row computes its items twice, so that the others need not count theirs.
    own = scan_range<32, WIDTH, 1, false>(from, to, own, false, work);
  }
  const u32 live = (count_before(start, end, WARPS * SPAN) + SPAN - 1) / SPAN;
  const Run<V> before =
      before_warp<WARPS, FAN_IN>(own.value, live, index, count, slots, epoch, work.combine);
  if (is_whole && HELD < ROUNDS) {
    scan_range<32, WIDTH, HELD, true>(from, to, before, true, work);
  } else if (is_whole) {
#pragma unroll
    for (u32 r = 0; r < HELD; ++r) {
      finish_lane(first + r * ROUND, WIDTH, items[r], before, within[r], work);
    }
  } else {
    scan_range<32, WIDTH, 1, false>(from, to, before, true, work);
  }
  const bool ends_row = own.any && to == end && threadIdx.x % 32 == 0;
  return ends_row ? join(before, own, work.combine) : Run<V>{};
}
