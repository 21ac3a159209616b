// Decoupled look-back: how a block gets the prefix of all earlier blocks within one launch.
//
// This departs from the usual algorithm in two ways:
//
// - A block does not walk back until it finds an inclusive prefix, since the grouping would then
//   depend on timing, and float results with it. Blocks publish the nodes of a fixed tree instead.
// - The status flag is an epoch that changes with each launch, so the slots are never cleared.
//
// As usual, blocks take their numbers from an atomic counter, which guarantees forward progress.

// The reduction of a range that may be empty, which stands in for an identity. If the range is
// empty, `any` is false and `value` is zero.
template <class V> struct Partial {
  V value;
  bool any;
};

template <class V, class Combine> HELPER V extend(const Partial<V>& run, const V& next, Combine combine) {
  return run.any ? combine(run.value, next) : next;
}

template <class V, class Combine>
HELPER Partial<V> join(const Partial<V>& a, const Partial<V>& b, Combine combine) {
  return b.any ? Partial<V>{extend(a, b.value, combine), true} : a;
}

// A block's dynamic number. Blocks are numbered in the order in which they start, so a block waits
// only for blocks that are already running.
struct Ticket {
  u32 number;
  // Never zero, and different in each launch that shares the `state`.
  u32 epoch;
};

// Takes this block's ticket. The high half of `state` counts launches. The low half counts tickets,
// and is zero before and after each launch.
HELPER Ticket take_ticket(u64* state) {
  __shared__ u64 ticket;
  if (threadIdx.x == 0) {
    TOUCH(state);
    ticket = atomicAdd(state, 1ull);
    if ((u32)ticket == gridDim.x - 1) atomicAdd(state, (1ull << 32) - gridDim.x);
  }
  __syncthreads();
  return {(u32)ticket, (u32)(ticket >> 32) + 1};
}

// Publishes a value for other blocks. Each 32-bit word is stored together with the epoch in one
// 64-bit store, so a slot needs no fence and no clearing.
template <class V> HELPER void publish(u64* slots, u32 slot, u32 epoch, V value) {
  volatile u64* to = slots + (u64)slot * Words<V>::COUNT;
  TOUCH(to + Words<V>::COUNT - 1);
  Words<V> packed = {};
  packed.value = value;
#pragma unroll
  for (u32 k = 0; k < Words<V>::COUNT; ++k) to[k] = (u64)epoch << 32 | packed.words[k];
}

// Spins until a value has been published in `slot` during this epoch, and returns it.
template <class V> HELPER V wait_for(const u64* slots, u32 slot, u32 epoch) {
  const volatile u64* from = slots + (u64)slot * Words<V>::COUNT;
  TOUCH(from + Words<V>::COUNT - 1);
  for (Words<V> packed;;) {
    bool is_whole = true;
#pragma unroll
    for (u32 k = 0; k < Words<V>::COUNT; ++k) {
      const u64 word = from[k];
      packed.words[k] = (u32)word;
      is_whole &= word >> 32 == epoch;
    }
    if (is_whole) return packed.value;
    __nanosleep(20);
  }
}

// Returns this warp's exclusive prefix, given the aggregate of each of the block's first `live`
// warps.
//
// The `count` blocks of a row are the leaves of a tree, whose nodes lie in `slots` level by level.
// A block's prefix combines the earlier siblings of the block and of each of its ancestors. The
// last block under a node publishes that node.
template <u32 WARPS, u32 FAN_IN, class V, class Combine>
HELPER Partial<V> lookback_prefix(V mine, u32 live, u32 index, u32 count, u64* slots, u32 epoch,
                                  Combine combine) {
  static_assert(FAN_IN <= 32, "a warp has a lane for each sibling");
  __shared__ V totals[WARPS], siblings[FAN_IN == 32 ? 7 : 31];
  const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  if (lane == 0) totals[warp] = mine;
  __syncthreads();
  const V inside = warp_scan<WARPS>(totals[lane % WARPS], live, combine);
  const V aggregate = shuffle<WARPS>(inside, live - 1);
  if (threadIdx.x == 0) publish(slots, index, epoch, aggregate);

  // Each level has its own warp, so that the waits overlap.
  u32 start = 0, nodes = count;
  for (u32 level = 0, node = index; node > 0; ++level, node /= FAN_IN) {
    const u32 earlier = node % FAN_IN;
    if (level % WARPS == warp && earlier > 0) {
      V value = {};
      if (lane < earlier) value = wait_for<V>(slots, start + node - earlier + lane, epoch);
      value = warp_reduce<32>(value, earlier, combine);
      if (lane == 0) siblings[level] = value;
      // Publish the parent without waiting for higher levels, or the parents would be serialised.
      if (lane == 0 && level == 0 && earlier == FAN_IN - 1) {
        publish(slots, nodes + node / FAN_IN, epoch, combine(value, aggregate));
      }
    }
    start += nodes;
    nodes = (nodes + FAN_IN - 1) / FAN_IN;
  }
  __syncthreads();

  Partial<V> before = {};
  bool is_last = true;
  start = 0, nodes = count;
  for (u32 level = 0, node = index; node > 0; ++level, node /= FAN_IN) {
    if (node % FAN_IN > 0) before = join(Partial<V>{siblings[level], true}, before, combine);
    start += nodes;
    nodes = (nodes + FAN_IN - 1) / FAN_IN;
    is_last &= node % FAN_IN == FAN_IN - 1;
    if (is_last && level > 0 && threadIdx.x == 0) {
      publish(slots, start + node / FAN_IN, epoch, combine(before.value, aggregate));
    }
  }
  return join(before, Partial<V>{shuffle<WARPS>(inside, warp - 1), warp > 0 && warp < live}, combine);
}
