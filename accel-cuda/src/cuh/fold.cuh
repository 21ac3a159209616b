// How threads cooperate in a fold.
//
// `combine` is associative and nothing more. So only adjacent runs of elements are ever combined,
// earlier first, and since there is no identity to pad with, each step is told how many of its
// values are live. The grouping depends on positions alone, never on timing.

// A team folds the points from `begin` to `end`. In each round, its lanes take adjacent tiles of
// WIDTH points, so that their loads coalesce. Lane 0 gets the result, if there are any points. If
// the operator COMMUTES, the lanes need not meet until the end.
template <u32 LANES, u32 WIDTH, bool COMMUTES, class I, class Tile, class Point, class Combine>
HELPER auto fold_range(I begin, I end, Tile tile, Point point, Combine combine) {
  const u32 lane = threadIdx.x % LANES;
  const auto live = [&](I round) { return (count_before(round, end, LANES * WIDTH) + WIDTH - 1) / WIDTH; };
  decltype(point(begin)) total = {};
#pragma unroll 1
  for (I round = begin; round < end; round += LANES * WIDTH) {
    const I first = round + lane * WIDTH;
    decltype(total) mine = {};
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
      if (first < end) total = round == begin ? mine : combine(total, mine);
    } else {
      mine = fold_lanes<LANES>(mine, live(round), combine);
      if (lane == 0) total = round == begin ? mine : combine(total, mine);
    }
  }
  return COMMUTES ? fold_lanes<LANES>(total, live(begin), combine) : total;
}

// Gives every thread of a team the fold of the values of its first `live` lanes. A team of more than
// a warp is a whole block.
template <u32 LANES, class V, class Combine> HELPER V fold_team(V mine, u32 live, Combine combine) {
  if constexpr (LANES <= 32) {
    return from_lane<LANES>(fold_lanes<LANES>(mine, live, combine), 0);
  } else {
    constexpr u32 WARPS = LANES / 32;
    __shared__ V totals[WARPS];
    mine = fold_lanes<32>(mine, count_before(threadIdx.x / 32 * 32, live, 32), combine);
    if (threadIdx.x % 32 == 0) totals[threadIdx.x / 32] = mine;
    __syncthreads();
    return fold_team<WARPS>(totals[threadIdx.x % WARPS], (live + 31) / 32, combine);
  }
}

// Folds the values in lane 0 of the first `live` warps. Thread 0 gets the result. The block must
// pass a barrier before it calls this again.
template <u32 WARPS, class V, class Combine>
HELPER V fold_warps(V mine, u32 live, Combine combine) {
  __shared__ V totals[WARPS];
  if (threadIdx.x % 32 == 0) totals[threadIdx.x / 32] = mine;
  __syncthreads();
  return threadIdx.x < 32 ? fold_lanes<WARPS>(totals[threadIdx.x % WARPS], live, combine) : mine;
}

// Folds the values in thread 0 of `count` blocks, of which this is number `index`.
//
// The blocks are the leaves of a tree. Each posts its value in `partials`, and the last of a group
// of FAN_IN to arrive folds the group in order and climbs on with it. So no block waits for
// another. The result is in thread 0 of the one block for which this gives true. `arrivals` holds
// zeros before and after.
template <u32 WARPS, u32 FAN_IN, class V, class Combine>
HELPER bool fold_blocks(V& mine, u32 index, u32 count, u32* partials, u32* arrivals,
                        Combine combine) {
  static_assert(FAN_IN <= 32 * WARPS, "a group has a thread for each member");
  constexpr u32 WORDS = Words<V>::COUNT;
  __shared__ bool is_last;
  while (count > 1) {
    const u32 group = index / FAN_IN, groups = (count + FAN_IN - 1) / FAN_IN;
    const u32 members = group + 1 < groups ? FAN_IN : count - group * FAN_IN;
    volatile u32* slots = partials + group * FAN_IN * WORDS;
    Words<V> parcel = {};
    if (threadIdx.x == 0) {
      parcel.value = mine;
      TOUCH(slots + index % FAN_IN * WORDS + WORDS - 1);
#pragma unroll
      for (u32 k = 0; k < WORDS; ++k) slots[index % FAN_IN * WORDS + k] = parcel.words[k];
      __threadfence();
      is_last = atomicInc(arrivals + group, members - 1) == members - 1;
      __threadfence();
    }
    __syncthreads();
    if (!is_last) return false;
    if (threadIdx.x < members) {
#pragma unroll
      for (u32 k = 0; k < WORDS; ++k) parcel.words[k] = slots[threadIdx.x * WORDS + k];
    }
    const u32 before = threadIdx.x / 32 * 32, rest = members > before ? members - before : 0;
    mine = fold_lanes<32>(parcel.value, rest < 32 ? rest : 32, combine);
    mine = fold_warps<WARPS>(mine, (members + 31) / 32, combine);
    partials += count * WORDS;
    arrivals += groups;
    index = group;
    count = groups;
  }
  return true;
}
