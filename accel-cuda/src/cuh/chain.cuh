// How a block learns the results of the blocks before it, within one launch.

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
