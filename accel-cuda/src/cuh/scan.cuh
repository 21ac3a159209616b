// Single-pass scan with decoupled look-back (lookback.cuh), and warp-level scans for short rows.
//
// This departs from the usual algorithm in that `combine` has no identity, and the look-back
// follows a fixed tree. The grouping depends on positions alone, so float results do not depend on
// timing. A thread with more items than fit in its registers computes them twice.
//
// The fused kernel comes as `ScanOps`. `point` and `tile` compute items, whose `element` is
// scanned. `finish` and `finish_tile` then receive each item with its prefixes.

template <class Point, class Tile, class Combine, class Finish, class FinishTile> struct ScanOps {
  Point point;
  Tile tile;
  Combine combine;
  Finish finish;
  FinishTile finish_tile;
};

template <class... Lambdas>
HELPER ScanOps<Lambdas...> make_scan_ops(Lambdas... lambdas) { return {lambdas...}; }

// An item, with its inclusive and exclusive prefixes.
template <class Item> struct Scanned {
  decltype(Item::element) inclusive, exclusive;
  Item item;
};

// Scans one iteration of a group, in which each lane has `count` items and only the first `live`
// lanes have any. Each element becomes its inclusive prefix, which starts with `accumulator`.
// Returns this lane's exclusive prefix, and adds the whole iteration to `accumulator`.
template <u32 LANES, class Item, u32 WIDTH, class V, class Combine>
HELPER Partial<V> scan_iteration(Item (&items)[WIDTH], u32 count, u32 live, Partial<V>& accumulator,
                                 Combine combine) {
  const u32 lane = threadIdx.x % LANES;
#pragma unroll
  for (u32 k = 1; k < WIDTH; ++k) {
    items[k].element = k < count ? combine(items[k - 1].element, items[k].element) : items[k - 1].element;
  }
  V inclusive = warp_scan<LANES>(items[WIDTH - 1].element, live, combine);
  if (lane < live) inclusive = extend(accumulator, inclusive, combine);
  const V left = shuffle<LANES>(inclusive, lane - 1);
  const Partial<V> before = lane > 0 ? Partial<V>{left, true} : accumulator;
#pragma unroll
  for (u32 k = 0; k + 1 < WIDTH; ++k) {
    if (k < count) items[k].element = extend(before, items[k].element, combine);
  }
  items[WIDTH - 1].element = inclusive;
  const V last = shuffle<LANES>(inclusive, live - 1);
  if (live > 0) accumulator = {last, true};
  return before;
}

// Finishes the first `count` items of a lane. `prefix` reduces everything before the scanned range,
// and `within` the part of that range before this lane.
template <class I, class Item, u32 WIDTH, class V, class W>
HELPER void finish_lane(I first, u32 count, const Item (&items)[WIDTH], const Partial<V>& prefix,
                        const Partial<V>& within, W ops) {
  Scanned<Item> steps[WIDTH] = {};
#pragma unroll
  for (u32 k = 0; k < WIDTH; ++k) {
    if (k < count) {
      const V before = k == 0 ? join(prefix, within, ops.combine).value : steps[k - (k > 0)].inclusive;
      steps[k] = {extend(prefix, items[k].element, ops.combine), before, items[k]};
    }
  }
  if constexpr (WIDTH == 1) {
    if (count == 1) ops.finish(first, steps[0]);
  } else {
    if (count == WIDTH) return ops.finish_tile(first, steps);
#pragma unroll 1
    for (u32 k = 0; k < count; ++k) ops.finish(first + k, select_item(steps, k));
  }
}

// A group of LANES threads scans the points from `begin` to `end`, starting from `accumulator`, and
// returns the final accumulator. In each iteration its lanes take adjacent tiles, and the loads of
// BATCH iterations are issued together. If `finishes` is false, this only reduces. IS_WHOLE says
// that the range is a whole number of batches.
template <u32 LANES, u32 WIDTH, u32 BATCH, bool IS_WHOLE, class I, class V, class W>
HELPER Partial<V> scan_range(I begin, I end, Partial<V> accumulator, bool finishes, W ops) {
  constexpr u32 STEP = LANES * WIDTH;
#pragma unroll 1
  for (I start = begin; start < end; start += BATCH * STEP) {
    const I first = start + threadIdx.x % LANES * WIDTH;
    const auto count = [&](u32 r) { return IS_WHOLE ? WIDTH : count_before(first + r * STEP, end, WIDTH); };
    decltype(ops.point(first)) items[BATCH][WIDTH] = {};
#pragma unroll
    for (u32 r = 0; r < BATCH; ++r) compute_items(first + r * STEP, count(r), items[r], ops.tile, ops.point);
#pragma unroll
    for (u32 r = 0; r < BATCH; ++r) {
      const u32 live = IS_WHOLE ? LANES : (count_before(start + r * STEP, end, STEP) + WIDTH - 1) / WIDTH;
      if (live == 0) break;
      const Partial<V> before = scan_iteration<LANES>(items[r], count(r), live, accumulator, ops.combine);
      if (finishes) finish_lane(first + r * STEP, count(r), items[r], Partial<V>{}, before, ops);
    }
  }
  return accumulator;
}

// Scans and finishes an iteration in which the first `live` lanes have full tiles, and the others
// have no items.
template <u32 LANES, class I, class Item, u32 WIDTH, class V, class W>
HELPER void scan_and_finish(I first, u32 live, Item (&items)[WIDTH], Partial<V>& accumulator, W ops) {
  const bool is_live = threadIdx.x % LANES < live;
  const Partial<V> before = scan_iteration<LANES>(items, is_live ? WIDTH : 0, live, accumulator, ops.combine);
  if (is_live) finish_lane(first, WIDTH, items, Partial<V>{}, before, ops);
}

// A group scans a row of at least one tile, which starts at `offset` in its arrays, and returns the
// row's total. The unaligned head and tail are peeled off and take one lane for each point, so that
// all tiles are aligned.
template <u32 LANES, u32 WIDTH, class V, class I, class W>
HELPER Partial<V> scan_peeled(I begin, I end, I offset, W ops) {
  static_assert(LANES >= WIDTH, "each end of a row takes one iteration");
  constexpr u32 STEP = LANES * WIDTH;
  const u32 lane = threadIdx.x % LANES;
  const I from = begin + (0 - offset) % WIDTH, to = end - (end - from) % WIDTH;
  Partial<V> accumulator = {};
  decltype(ops.point(begin)) head[1] = {}, tail[1] = {};
  if (begin + lane < from) head[0] = ops.point(begin + lane);
  if (to + lane < end) tail[0] = ops.point(to + lane);
  // Shuffles need the whole warp, so every group runs as many iterations as any alignment could
  // need.
#pragma unroll 1
  for (I done = 0; done + WIDTH <= end - begin; done += STEP) {
    const I first = from + done + lane * WIDTH;
    decltype(ops.point(begin)) items[WIDTH] = {};
    if (first < to) compute_items(first, WIDTH, items, ops.tile, ops.point);
    if (done == 0) scan_and_finish<LANES>(begin + lane, from - begin, head, accumulator, ops);
    scan_and_finish<LANES>(first, count_before(from + done, to, STEP) / WIDTH, items, accumulator, ops);
  }
  scan_and_finish<LANES>(to + lane, end - to, tail, accumulator, ops);
  return accumulator;
}

// Block number `index` of `count` scans its share of a row. Each lane has ITERATIONS tiles, of
// which IN_REGISTERS fit in its registers. If all fit, the lane keeps them during the look-back,
// and otherwise computes them again afterwards. Lane 0 of the warp that ends the row gets the row's
// total.
template <u32 WARPS, u32 FAN_IN, u32 ITERATIONS, u32 IN_REGISTERS, u32 WIDTH, class V, class I, class W>
HELPER Partial<V> scan_block(I begin, I end, u32 index, u32 count, u64* slots, u32 epoch, W ops) {
  constexpr u32 STEP = 32 * WIDTH, SPAN = ITERATIONS * STEP;
  const I start = begin + (I)index * (WARPS * SPAN), from = start + threadIdx.x / 32 * SPAN;
  const I first = from + threadIdx.x % 32 * WIDTH, to = from + count_before(from, end, SPAN);
  const bool is_whole = to - from == SPAN;

  decltype(ops.point(first)) items[IN_REGISTERS][WIDTH];
  Partial<V> aggregate = {}, within[IN_REGISTERS];
  if (is_whole && IN_REGISTERS < ITERATIONS) {
    aggregate = scan_range<32, WIDTH, IN_REGISTERS, true>(from, to, aggregate, false, ops);
  } else if (is_whole) {
#pragma unroll
    for (u32 r = 0; r < IN_REGISTERS; ++r) {
      compute_items(first + r * STEP, WIDTH, items[r], ops.tile, ops.point);
    }
#pragma unroll
    for (u32 r = 0; r < IN_REGISTERS; ++r) {
      within[r] = scan_iteration<32>(items[r], WIDTH, 32, aggregate, ops.combine);
    }
  } else {
    // The partial warp at the end of a row computes its items twice, so that full warps need no
    // bounds tests.
    aggregate = scan_range<32, WIDTH, 1, false>(from, to, aggregate, false, ops);
  }
  const u32 live = (count_before(start, end, WARPS * SPAN) + SPAN - 1) / SPAN;
  const Partial<V> before =
      lookback_prefix<WARPS, FAN_IN>(aggregate.value, live, index, count, slots, epoch, ops.combine);
  if (is_whole && IN_REGISTERS < ITERATIONS) {
    scan_range<32, WIDTH, IN_REGISTERS, true>(from, to, before, true, ops);
  } else if (is_whole) {
#pragma unroll
    for (u32 r = 0; r < IN_REGISTERS; ++r) {
      finish_lane(first + r * STEP, WIDTH, items[r], before, within[r], ops);
    }
  } else {
    scan_range<32, WIDTH, 1, false>(from, to, before, true, ops);
  }
  const bool ends_row = aggregate.any && to == end && threadIdx.x % 32 == 0;
  return ends_row ? join(before, aggregate, ops.combine) : Partial<V>{};
}
