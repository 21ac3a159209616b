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

// The fold of a run of elements that may be empty. It is then zero.
template <class V> struct Run {
  V value;
  bool any;
};

template <class V, class Combine> HELPER V extend(const Run<V>& run, const V& next, Combine combine) {
  return run.any ? combine(run.value, next) : next;
}

template <class V, class Combine> HELPER Run<V> join(const Run<V>& a, const Run<V>& b, Combine combine) {
  return b.any ? Run<V>{extend(a, b.value, combine), true} : a;
}

// An item, with the fold of the elements through its own and of those before it.
template <class Item> struct Step {
  decltype(Item::part) through, before;
  Item item;
};

// One round of a team, in which each lane has `count` items, and the first `live` lanes have any.
// Each part becomes the fold through it within its lane. Gives the fold of all before this lane,
// and adds the round to `run`.
template <u32 LANES, class Item, u32 WIDTH, class V, class Combine>
HELPER Run<V> scan_round(Item (&items)[WIDTH], u32 count, u32 live, Run<V>& run, Combine combine) {
  const u32 lane = threadIdx.x % LANES;
#pragma unroll
  for (u32 k = 1; k < WIDTH; ++k) {
    items[k].part = k < count ? combine(items[k - 1].part, items[k].part) : items[k - 1].part;
  }
  const V through = scan_lanes<LANES>(items[WIDTH - 1].part, live, combine);
  const Run<V> left = {from_lane<LANES>(through, lane - 1), lane > 0 && lane < live};
  const Run<V> before = join(run, left, combine);
  run = {extend(run, from_lane<LANES>(through, live - 1), combine), true};
  return before;
}

// Finishes the first `count` items of a lane, given the fold of all before them.
template <class I, class Item, u32 WIDTH, class V, class W>
HELPER void finish_lane(I first, u32 count, const Item (&items)[WIDTH], const Run<V>& before, W work) {
  Step<Item> steps[WIDTH] = {};
#pragma unroll
  for (u32 k = 0; k < WIDTH; ++k) {
    if (k < count) {
      const V through = extend(before, items[k].part, work.combine);
      steps[k] = {through, k == 0 ? before.value : steps[k == 0 ? 0 : k - 1].through, items[k]};
    }
  }
  if constexpr (WIDTH > 1) {
    if (count == WIDTH) return work.finish_tile(first, steps);
  }
#pragma unroll 1
  for (u32 k = 0; k < count; ++k) work.finish(first + k, pick(steps, k));
}

// A team scans the points from `begin` to `end`, which follow `run`. In each round, its lanes take
// adjacent tiles. Gives the fold of all. Without `finishes`, that is all it does.
template <u32 LANES, u32 WIDTH, class I, class V, class W>
HELPER Run<V> scan_range(I begin, I end, Run<V> run, bool finishes, W work) {
#pragma unroll 1
  for (I round = begin; round < end; round += LANES * WIDTH) {
    const I first = round + threadIdx.x % LANES * WIDTH;
    const u32 count = count_before(first, end, WIDTH);
    const u32 live = (count_before(round, end, LANES * WIDTH) + WIDTH - 1) / WIDTH;
    decltype(work.point(first)) items[WIDTH] = {};
    fetch(first, count, items, work.tile, work.point);
    const Run<V> before = scan_round<LANES>(items, count, live, run, work.combine);
    if (finishes) finish_lane(first, count, items, before, work);
  }
  return run;
}

// Blocks are numbered in the order in which they start, so a block waits only for those that run.
struct Ticket {
  u32 number;
  // Never zero, and different in each launch that shares the `state`.
  u32 epoch;
};

// The high half of `state` counts launches. The low half is zero before and after.
HELPER Ticket take_ticket(u64* state) {
  __shared__ u64 drawn;
  if (threadIdx.x == 0) {
    TOUCH(state);
    drawn = atomicAdd(state, 1ull);
    if ((u32)drawn == gridDim.x - 1) atomicAdd(state, (1ull << 32) - gridDim.x);
  }
  __syncthreads();
  return {(u32)drawn, (u32)(drawn >> 32) + 1};
}

// Each word travels beside the epoch in one store, so a slot needs no fence and no clearing.
template <class V> HELPER void post(u64* slots, u32 slot, u32 epoch, V value) {
  volatile u64* to = slots + (u64)slot * Words<V>::COUNT;
  TOUCH(to + Words<V>::COUNT - 1);
  Words<V> parcel = {};
  parcel.value = value;
#pragma unroll
  for (u32 k = 0; k < Words<V>::COUNT; ++k) to[k] = (u64)epoch << 32 | parcel.words[k];
}

template <class V> HELPER V await(const u64* slots, u32 slot, u32 epoch) {
  const volatile u64* from = slots + (u64)slot * Words<V>::COUNT;
  TOUCH(from + Words<V>::COUNT - 1);
  for (Words<V> parcel;;) {
    bool is_whole = true;
#pragma unroll
    for (u32 k = 0; k < Words<V>::COUNT; ++k) {
      const u64 word = from[k];
      parcel.words[k] = (u32)word;
      is_whole &= word >> 32 == epoch;
    }
    if (is_whole) return parcel.value;
    __nanosleep(20);
  }
}

// The fold of all before this warp, given the fold of each of the block's first `live` warps.
//
// The `count` blocks of a row are the leaves of a tree, whose nodes lie in `slots` level by level.
// What precedes a block is the earlier siblings of it and of each of its ancestors. The last block
// under a node posts that node. A look-back would be grouped by timing, and floats with it.
template <u32 WARPS, u32 FAN_IN, class V, class Combine>
HELPER Run<V> before_warp(V mine, u32 live, u32 index, u32 count, u64* slots, u32 epoch,
                          Combine combine) {
  static_assert(FAN_IN <= 32, "a warp has a lane for each sibling");
  __shared__ V totals[WARPS], siblings[FAN_IN == 32 ? 7 : 31];
  const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  if (lane == 0) totals[warp] = mine;
  __syncthreads();
  const V inside = scan_lanes<WARPS>(totals[lane % WARPS], live, combine);
  const V own = from_lane<WARPS>(inside, live - 1);
  if (threadIdx.x == 0) post(slots, index, epoch, own);

  // Each level has a warp of its own, so that they wait at the same time.
  u32 start = 0, nodes = count;
  for (u32 level = 0, node = index; node > 0; ++level, node /= FAN_IN) {
    const u32 earlier = node % FAN_IN;
    if (level % WARPS == warp && earlier > 0) {
      V value = {};
      if (lane < earlier) value = await<V>(slots, start + node - earlier + lane, epoch);
      value = fold_lanes<32>(value, earlier, combine);
      if (lane == 0) siblings[level] = value;
      // This node is posted without waiting for the levels above, or groups would form a chain.
      if (lane == 0 && level == 0 && earlier == FAN_IN - 1) {
        post(slots, nodes + node / FAN_IN, epoch, combine(value, own));
      }
    }
    start += nodes;
    nodes = (nodes + FAN_IN - 1) / FAN_IN;
  }
  __syncthreads();

  Run<V> before = {};
  bool is_last = true;
  start = 0, nodes = count;
  for (u32 level = 0, node = index; node > 0; ++level, node /= FAN_IN) {
    if (node % FAN_IN > 0) before = join(Run<V>{siblings[level], true}, before, combine);
    start += nodes;
    nodes = (nodes + FAN_IN - 1) / FAN_IN;
    is_last &= node % FAN_IN == FAN_IN - 1;
    if (is_last && level > 0 && threadIdx.x == 0) {
      post(slots, start + node / FAN_IN, epoch, combine(before.value, own));
    }
  }
  return join(before, Run<V>{from_lane<WARPS>(inside, warp - 1), warp > 0 && warp < live}, combine);
}

// Block number `index` of `count` scans its part of a row. Each warp holds ROUNDS tiles a lane in
// registers while it waits for what precedes it. The lane that ends the row gets its fold.
template <u32 WARPS, u32 FAN_IN, u32 ROUNDS, u32 WIDTH, class V, class I, class W>
HELPER Run<V> scan_block(I begin, I end, u32 index, u32 count, u64* slots, u32 epoch, W work) {
  constexpr u32 ROUND = 32 * WIDTH, SPAN = ROUNDS * ROUND;
  const I start = begin + (I)index * (WARPS * SPAN), from = start + threadIdx.x / 32 * SPAN;
  const I first = from + threadIdx.x % 32 * WIDTH, to = from + count_before(from, end, SPAN);
  const bool is_whole = to - from == SPAN;

  decltype(work.point(first)) items[ROUNDS][WIDTH];
  Run<V> own = {}, within[ROUNDS];
  if (is_whole) {
#pragma unroll
    for (u32 r = 0; r < ROUNDS; ++r) fetch(first + r * ROUND, WIDTH, items[r], work.tile, work.point);
#pragma unroll
    for (u32 r = 0; r < ROUNDS; ++r) within[r] = scan_round<32>(items[r], WIDTH, 32, own, work.combine);
  } else {
    // The warp that ends a row computes its items twice, so that the others need not count theirs.
    own = scan_range<32, WIDTH>(from, to, own, false, work);
  }
  const u32 live = (count_before(start, end, WARPS * SPAN) + SPAN - 1) / SPAN;
  const Run<V> before =
      before_warp<WARPS, FAN_IN>(own.value, live, index, count, slots, epoch, work.combine);
  if (is_whole) {
#pragma unroll
    for (u32 r = 0; r < ROUNDS; ++r) {
      finish_lane(first + r * ROUND, WIDTH, items[r], join(before, within[r], work.combine), work);
    }
  } else {
    scan_range<32, WIDTH>(from, to, before, true, work);
  }
  const bool ends_row = own.any && to == end && threadIdx.x % 32 == 0;
  return ends_row ? join(before, own, work.combine) : Run<V>{};
}
