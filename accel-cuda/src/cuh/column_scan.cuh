// Column scan: scans along an axis that is not the contiguous one.
//
// As in column_reduce.cuh, adjacent threads take adjacent rows, so that their accesses coalesce. A
// block takes a strip of COLUMNS rows, and the rest of its threads share the steps of a tile. The
// threads of a row that lie in one warp form a group, which scans by shuffles. The groups of a row
// exchange their totals through shared memory.
//
// If there are enough strips, one block walks down all the tiles of each. Otherwise each block
// takes one tile, and gets its prefix by a look-back in a fixed tree, as in lookback.cuh.

template <u32 THREADS, u32 COLUMNS, u32 WIDTH, u32 ITERATIONS> struct ColumnScan {
  // The threads of a group. In each iteration, they take adjacent runs of WIDTH steps.
  static constexpr u32 LANES = COLUMNS < 32 ? 32 / COLUMNS : 1;
  static constexpr u32 GROUPS = THREADS / (COLUMNS * LANES);
  static constexpr u32 GROUP_STEPS = LANES * WIDTH * ITERATIONS, STEPS = GROUPS * GROUP_STEPS;

  static HELPER u32 column() { return threadIdx.x % COLUMNS; }
  static HELPER u32 lane() { return threadIdx.x / COLUMNS % LANES; }
  static HELPER u32 group() { return threadIdx.x / (COLUMNS * LANES) % GROUPS; }

  // The value of the group's thread number `source`.
  template <class V> static HELPER V from_lane(V mine, u32 source) {
    return LANES == 1 ? mine : shuffle<32>(mine, source % LANES * COLUMNS + column());
  }

  // Scans one iteration of a group, as `scan_iteration` does.
  template <class Item, class V, class Combine>
  static HELPER Partial<V> scan_run(Item (&items)[WIDTH], u32 count, u32 live, Partial<V>& accumulator, Combine combine) {
#pragma unroll
    for (u32 k = 1; k < WIDTH; ++k) {
      items[k].element = k < count ? combine(items[k - 1].element, items[k].element) : items[k - 1].element;
    }
    V inclusive = items[WIDTH - 1].element;
#pragma unroll
    for (u32 step = 1; step < LANES; step *= 2) {
      const V earlier = from_lane(inclusive, lane() - step);
      if (lane() >= step && lane() < live) inclusive = combine(earlier, inclusive);
    }
    if (lane() < live) inclusive = extend(accumulator, inclusive, combine);
    const V left = from_lane(inclusive, lane() - 1), last = from_lane(inclusive, live - 1);
    const Partial<V> before = lane() > 0 ? Partial<V>{left, true} : accumulator;
#pragma unroll
    for (u32 k = 0; k + 1 < WIDTH; ++k) {
      if (k < count) items[k].element = extend(before, items[k].element, combine);
    }
    items[WIDTH - 1].element = inclusive;
    if (live > 0) accumulator = {last, true};
    return before;
  }

  // Scans the tile that starts at step `start`, and returns the fold of its row up to the tile's
  // end. `prefix_for` takes the tile's total, and gives the fold of the steps before the tile.
  // Consecutive calls must alternate between two sets of `totals`.
  template <bool IS_WHOLE, class V, class I, class Prefix, class W>
  static HELPER V scan_tile(I start, I end, V (&totals)[GROUPS][COLUMNS], Prefix prefix_for, W ops) {
    const I from = start + group() * GROUP_STEPS;
    const auto first = [&](u32 r) { return from + (r * LANES + lane()) * WIDTH; };
    const auto count = [&](u32 r) { return IS_WHOLE ? WIDTH : count_before(first(r), end, WIDTH); };
    decltype(ops.point(start)) items[ITERATIONS][WIDTH] = {};
#pragma unroll
    for (u32 r = 0; r < ITERATIONS; ++r) compute_items(first(r), count(r), items[r], ops.tile, ops.point);
    Partial<V> own = {}, within[ITERATIONS];
#pragma unroll
    for (u32 r = 0; r < ITERATIONS; ++r) {
      const u32 steps = IS_WHOLE ? LANES * WIDTH : count_before(from + r * LANES * WIDTH, end, LANES * WIDTH);
      within[r] = scan_run(items[r], count(r), (steps + WIDTH - 1) / WIDTH, own, ops.combine);
    }

    Partial<V> before = {};
    V total = own.value;
    if constexpr (GROUPS > 1) {
      if (lane() == 0) totals[group()][column()] = own.value;
      __syncthreads();
      const u32 live = IS_WHOLE ? GROUPS : (count_before(start, end, STEPS) + GROUP_STEPS - 1) / GROUP_STEPS;
      total = totals[0][column()];
#pragma unroll(IS_WHOLE && sizeof(V) <= 8 ? GROUPS : 1)
      for (u32 g = 1; g < live; ++g) {
        if (g == group()) before = {total, true};
        total = ops.combine(total, totals[g][column()]);
      }
    }
    const Partial<V> prefix = prefix_for(total);
    before = join(prefix, before, ops.combine);
#pragma unroll
    for (u32 r = 0; r < ITERATIONS; ++r) finish_lane(first(r), count(r), items[r], before, within[r], ops);
    return extend(prefix, total, ops.combine);
  }

  // Scans all the steps of a strip, and returns the total of this thread's row.
  template <class V, class I, class W> static HELPER V walk(I begin, I end, W ops) {
    __shared__ V totals[2][GROUPS][COLUMNS];
    Partial<V> carry = {};
    const auto prefix_for = [&](const V&) { return carry; };
    u32 parity = 0;
    I start = begin;
#pragma unroll 1
    for (; end - start >= STEPS; start += STEPS, parity ^= 1) {
      carry = {scan_tile<true>(start, end, totals[parity], prefix_for, ops), true};
    }
    return start < end ? scan_tile<false>(start, end, totals[parity], prefix_for, ops) : carry.value;
  }

  // Scans tile number `index` of the `count` in a strip, and returns the fold up to its end. The
  // tiles are the leaves of a tree with a fan-in of GROUPS. Each node has `pitch` slots, of which
  // this thread's row has the one that `slots` points to.
  template <class V, class I, class W>
  static HELPER V look_back(I begin, I end, u32 index, u32 count, u64* slots, u32 pitch, u32 epoch, W ops) {
    static_assert(GROUPS > 1, "each group waits for one sibling");
    __shared__ V totals[GROUPS][COLUMNS], siblings[2][GROUPS][COLUMNS];
    const auto prefix_for = [&](const V& total) {
      const bool publishes = threadIdx.x < COLUMNS;
      if (publishes) publish(slots, index * pitch, epoch, total);
      Partial<V> before = {};
      bool is_last = true;
#pragma unroll 1
      for (u32 node = index, start = 0, nodes = count, parity = 0; node > 0; node /= GROUPS, parity ^= 1) {
        const u32 earlier = node % GROUPS;
        if (group() < earlier && lane() == 0) {
          siblings[parity][group()][column()] = wait_for<V>(slots, (start + node - earlier + group()) * pitch, epoch);
        }
        __syncthreads();
        Partial<V> level = {};
#pragma unroll 1
        for (u32 g = 0; g < earlier; ++g) level = {extend(level, siblings[parity][g][column()], ops.combine), true};
        before = join(level, before, ops.combine);
        start += nodes;
        nodes = (nodes + GROUPS - 1) / GROUPS;
        // The last tile under a node publishes it before it waits for the higher levels.
        is_last &= earlier == GROUPS - 1;
        if (is_last && publishes) {
          publish(slots, (start + node / GROUPS) * pitch, epoch, ops.combine(before.value, total));
        }
      }
      return before;
    };
    const I start = begin + (I)index * STEPS;
    if (end - start >= STEPS) return scan_tile<true>(start, end, totals, prefix_for, ops);
    return scan_tile<false>(start, end, totals, prefix_for, ops);
  }
};
