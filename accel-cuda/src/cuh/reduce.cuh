// Single-pass tree reduction (a fold): by thread, by warp, by block, and then across blocks, where
// the last block to arrive reduces the partial results of the others.
//
// This departs from the usual reduction because `combine` is only known to be associative:
//
// - Only adjacent ranges are combined, in order, unless the operator is known to commute.
// - There is no identity to pad with, so each step is told how many of its values are live.
// - Blocks combine in a fixed tree of several levels, and never by atomics on the result. The
//   grouping depends on positions alone, so float results do not depend on timing.

// A group of LANES threads reduces the points from `begin` to `end`. In each iteration, its lanes
// take adjacent tiles of WIDTH points, so that their loads coalesce. Lane 0 gets the result, if
// there are any points. If the operator COMMUTES, each lane keeps its own accumulator, and the
// lanes combine only once, at the end.
template <u32 LANES, u32 WIDTH, bool COMMUTES, class I, class Tile, class Point, class Combine>
HELPER auto group_reduce_range(I begin, I end, Tile tile, Point point, Combine combine) {
  const u32 lane = threadIdx.x % LANES;
  const auto live = [&](I base) { return (count_before(base, end, LANES * WIDTH) + WIDTH - 1) / WIDTH; };
  decltype(point(begin)) accumulator = {};
#pragma unroll 1
  for (I base = begin; base < end; base += LANES * WIDTH) {
    const I first = base + lane * WIDTH;
    decltype(accumulator) mine = {};
    if (first + WIDTH <= end) {
      mine = tile(first);
    } else if (WIDTH > 1) {
#pragma unroll 1
      for (I at = first; at < end; ++at) {
        const auto next = point(at);
        mine = at == first ? next : combine(mine, next);
      }
    }
    if constexpr (COMMUTES) {
      if (first < end) accumulator = base == begin ? mine : combine(accumulator, mine);
    } else {
      mine = warp_reduce<LANES>(mine, live(base), combine);
      if (lane == 0) accumulator = base == begin ? mine : combine(accumulator, mine);
    }
  }
  return COMMUTES ? warp_reduce<LANES>(accumulator, live(begin), combine) : accumulator;
}

// Reduces the values of the first `live` threads of a group, and gives every thread the result. A
// group that is larger than a warp must be a whole block.
template <u32 THREADS, class V, class Combine>
HELPER V group_all_reduce(V mine, u32 live, Combine combine) {
  if constexpr (THREADS <= 32) {
    return shuffle<THREADS>(warp_reduce<THREADS>(mine, live, combine), 0);
  } else {
    constexpr u32 WARPS = THREADS / 32;
    __shared__ V totals[WARPS];
    mine = warp_reduce<32>(mine, count_before(threadIdx.x / 32 * 32, live, 32), combine);
    if (threadIdx.x % 32 == 0) totals[threadIdx.x / 32] = mine;
    __syncthreads();
    return group_all_reduce<WARPS>(totals[threadIdx.x % WARPS], (live + 31) / 32, combine);
  }
}

// Reduces the values in lane 0 of the first `live` warps. Thread 0 gets the result. The block must
// pass a barrier before it calls this again.
template <u32 WARPS, class V, class Combine>
HELPER V block_reduce(V mine, u32 live, Combine combine) {
  __shared__ V totals[WARPS];
  if (threadIdx.x % 32 == 0) totals[threadIdx.x / 32] = mine;
  __syncthreads();
  return threadIdx.x < 32 ? warp_reduce<WARPS>(totals[threadIdx.x % WARPS], live, combine) : mine;
}

// Reduces the values in thread 0 of `count` blocks, of which this block is number `index`.
//
// The blocks are the leaves of a tree. Each writes its value to `partials`. The last of a node's
// FAN_IN children to arrive reduces them in order and continues with that node, so no block waits
// for another. This returns true in exactly one block, whose thread 0 has the result. `arrivals`
// holds zeros before and after.
template <u32 WARPS, u32 FAN_IN, class V, class Combine>
HELPER bool grid_reduce(V& mine, u32 index, u32 count, u32* partials, u32* arrivals,
                        Combine combine) {
  static_assert(FAN_IN <= 32 * WARPS, "a block has a thread for each child of a node");
  constexpr u32 WORDS = Words<V>::COUNT;
  __shared__ bool is_last;
  while (count > 1) {
    const u32 parent = index / FAN_IN, parents = (count + FAN_IN - 1) / FAN_IN;
    const u32 children = parent + 1 < parents ? FAN_IN : count - parent * FAN_IN;
    volatile u32* slots = partials + parent * FAN_IN * WORDS;
    Words<V> packed = {};
    if (threadIdx.x == 0) {
      packed.value = mine;
      TOUCH(slots + index % FAN_IN * WORDS + WORDS - 1);
#pragma unroll
      for (u32 k = 0; k < WORDS; ++k) slots[index % FAN_IN * WORDS + k] = packed.words[k];
      __threadfence();
      is_last = atomicInc(arrivals + parent, children - 1) == children - 1;
      __threadfence();
    }
    __syncthreads();
    if (!is_last) return false;
    if (threadIdx.x < children) {
#pragma unroll
      for (u32 k = 0; k < WORDS; ++k) packed.words[k] = slots[threadIdx.x * WORDS + k];
    }
    const u32 before = threadIdx.x / 32 * 32, rest = children > before ? children - before : 0;
    mine = warp_reduce<32>(packed.value, rest < 32 ? rest : 32, combine);
    mine = block_reduce<WARPS>(mine, (children + 31) / 32, combine);
    partials += count * WORDS;
    arrivals += parents;
    index = parent;
    count = parents;
  }
  return true;
}
