// How threads fold rows that lie side by side. A block takes a strip of rows: ACROSS adjacent threads
// take adjacent rows, and DOWN such groups share the steps along them.

// Folds the values of the first `live` groups, earlier first. The first group gets the results. The
// block must pass a barrier before it calls this again.
template <u32 ACROSS, u32 DOWN, class V, class Combine>
HELPER V fold_down(V mine, u32 live, Combine combine) {
  __shared__ V cells[DOWN > 1 ? ACROSS * DOWN : 1];
  const u32 group = threadIdx.x / ACROSS;
#pragma unroll 1
  for (u32 step = 1; step < DOWN && step < live; step *= 2) {
    const u32 phase = group & (2 * step - 1);
    if (phase == step) cells[threadIdx.x] = mine;
    __syncthreads();
    if (phase == 0 && group + step < live) mine = combine(mine, cells[threadIdx.x + step * ACROSS]);
  }
  return mine;
}

// Folds the steps from `begin` to `end`, which are at most `span`. A tile is WIDTH steps, STRIDE
// apart. With a stride the groups take turns, and otherwise each takes a stretch.
template <u32 ACROSS, u32 DOWN, u32 WIDTH, u32 STRIDE, class I, class Tile, class Point, class Combine>
HELPER auto fold_strip(I begin, I end, I span, Tile tile, Point point, Combine combine) {
  const I stretch = STRIDE == 1 ? span / DOWN : 1, from = begin + threadIdx.x / ACROSS * stretch;
  const I to = STRIDE == 1 && from + stretch < end ? from + stretch : end;
  decltype(point(begin)) total = {};
  I at = from;
#pragma unroll 1
  for (; at + (WIDTH - 1) * STRIDE < to; at += WIDTH * STRIDE) {
    const auto next = tile(at);
    total = at == from ? next : combine(total, next);
  }
#pragma unroll 1
  for (; WIDTH > 1 && at < to; at += STRIDE) {
    const auto next = point(at);
    total = at == from ? next : combine(total, next);
  }
  const I live = (end - begin + stretch - 1) / stretch;
  return fold_down<ACROSS, DOWN>(total, live < DOWN ? (u32)live : DOWN, combine);
}

// Folds the `count` members from `first` on as a binary tree. There are from one to MOST.
template <u32 MOST, class Member, class Combine>
HELPER auto fold_members(u32 first, u32 count, Member member, Combine combine) {
  if constexpr (MOST == 1) {
    return member(first);
  } else {
    constexpr u32 HALF = MOST > 4 ? 4 : MOST > 2 ? 2 : 1;
    static_assert(MOST <= 2 * HALF, "a group takes at most eight members");
    const auto earlier = fold_members<HALF>(first, count, member, combine);
    if (count <= HALF) return earlier;
    return combine(earlier, fold_members<MOST - HALF>(first + HALF, count - HALF, member, combine));
  }
}

// As `fold_blocks`, for the values in the first group of each of the `count` blocks of a strip. The
// last block of a family to arrive folds it, up to EACH members in each group.
template <u32 ACROSS, u32 DOWN, u32 EACH, class V, class Combine>
HELPER bool fold_strips(V& mine, u32 index, u32 count, u32* partials, u32* arrivals, Combine combine) {
  constexpr u32 WORDS = Words<V>::COUNT, FAN_IN = DOWN * EACH;
  __shared__ bool is_last;
  while (count > 1) {
    const u32 family = index / FAN_IN, families = (count + FAN_IN - 1) / FAN_IN;
    const u32 members = count_before(family * FAN_IN, count, FAN_IN);
    const auto word = [&](u32 block, u32 k) -> volatile u32& {
      u32* at = partials + ((u64)block * WORDS + k) * ACROSS + threadIdx.x % ACROSS;
      TOUCH(at);
      return *at;
    };
    Words<V> parcel = {};
    parcel.value = mine;
    if (threadIdx.x < ACROSS) {
#pragma unroll
      for (u32 k = 0; k < WORDS; ++k) word(index, k) = parcel.words[k];
      __threadfence();
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      is_last = atomicInc(arrivals + family, members - 1) == members - 1;
      __threadfence();
    }
    __syncthreads();
    if (!is_last) return false;

    // With a power of two in each group, the whole is a binary tree, whose nodes can run apart.
    u32 each = 1;
    while (each * DOWN < members) each = 2 * each < EACH ? 2 * each : EACH;
    const u32 first = threadIdx.x / ACROSS * each;
    const auto member = [&](u32 m) {
#pragma unroll
      for (u32 k = 0; k < WORDS; ++k) parcel.words[k] = word(family * FAN_IN + m, k);
      return parcel.value;
    };
    if (first < members) {
      mine = fold_members<EACH>(first, count_before(first, members, each), member, combine);
    }
    mine = fold_down<ACROSS, DOWN>(mine, (members + each - 1) / each, combine);
    partials += (u64)count * WORDS * ACROSS;
    arrivals += families;
    index = family;
    count = families;
  }
  return true;
}
