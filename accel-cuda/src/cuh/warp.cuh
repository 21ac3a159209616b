// Warp-level primitives: shuffles, a shuffle-based tree reduction and a Kogge-Stone scan, and
// helpers for the items that a thread holds in registers.
//
// They depart from the usual forms in working on values of any type, and in taking a count of
// `live` lanes, because an operator has no identity to pad with. A group of LANES threads is an
// aligned part of a warp, and LANES is a power of two.

// A value as the words that shuffles and volatile accesses move.
template <class V> union Words {
  static constexpr u32 COUNT = (sizeof(V) + 3) / 4;
  u32 words[COUNT];
  V value;
};

// The unroll factor for the loops of at most five shuffle steps. For a wide value they stay rolled,
// since unrolling would only lengthen compilation.
template <class V> constexpr int UNROLLED_STEPS = sizeof(V) <= 32 ? 5 : 1;

constexpr u32 FULL_MASK = 0xffffffffu;

// Returns the value of lane `source` in this thread's group of LANES. The whole warp must call
// this, since a shuffle among only some lanes is several times slower.
template <u32 LANES, class V> HELPER V shuffle(V mine, u32 source) {
  if (LANES == 1) return mine;
  Words<V> packed = {};
  packed.value = mine;
#pragma unroll
  for (u32 k = 0; k < Words<V>::COUNT; ++k) {
    packed.words[k] = __shfl_sync(FULL_MASK, packed.words[k], source, LANES);
  }
  return packed.value;
}

// A block prefetches `count` elements into L2, one cache line for each thread.
template <u32 THREADS, class T> HELPER void prefetch_l2(const T* from, u32 count) {
  constexpr u32 STEP = 128 / sizeof(T);
#pragma unroll 1
  for (u32 k = threadIdx.x * STEP; k < count; k += THREADS * STEP) {
    TOUCH(from + k);
#ifdef __CUDA_ARCH__
    asm volatile("prefetch.global.L2 [%0];" ::"l"(from + k));
#endif
  }
}

// The lanes of this warp before this one, as a mask.
HELPER u32 lanemask_lt() { return (1u << threadIdx.x % 32) - 1; }

// How many of the `most` positions from `first` on lie before `end`.
template <class I> HELPER u32 count_before(I first, I end, u32 most) {
  return first >= end ? 0 : end - first < most ? (u32)(end - first) : most;
}

// Element `k` of an array. Plain indexing would move the array out of registers.
template <class T, u32 N> HELPER T select_item(const T (&items)[N], u32 k) {
  T item = items[0];
#pragma unroll
  for (u32 j = 1; j < N; ++j) {
    if (j == k) item = items[j];
  }
  return item;
}

// Computes the first `count` items of the tile at `first`: by the unrolled `tile` if the tile is
// full, and otherwise point by point.
template <class I, class Item, u32 WIDTH, class Tile, class Point>
HELPER void compute_items(I first, u32 count, Item (&items)[WIDTH], Tile tile, Point point) {
  if constexpr (WIDTH == 1) {
    if (count == 1) items[0] = point(first);
  } else {
    if (count == WIDTH) return tile(first, items);
#pragma unroll 1
    for (u32 k = 0; k < count; ++k) {
      const Item item = point(first + k);
#pragma unroll
      for (u32 j = 0; j < WIDTH; ++j) {
        if (j == k) items[j] = item;
      }
    }
  }
}

// Reduces the values of the first `live` lanes of a group, in lane order. Lane 0 gets the result.
template <u32 LANES, class V, class Combine>
HELPER V warp_reduce(V mine, u32 live, Combine combine) {
  const u32 lane = threadIdx.x % LANES;
#pragma unroll UNROLLED_STEPS<V>
  for (u32 step = 1; step < LANES; step *= 2) {
    const V later = shuffle<LANES>(mine, lane + step);
    if (lane + step < live) mine = combine(mine, later);
  }
  return mine;
}

// An inclusive scan over the first `live` lanes of a group.
template <u32 LANES, class V, class Combine>
HELPER V warp_scan(V mine, u32 live, Combine combine) {
  const u32 lane = threadIdx.x % LANES;
#pragma unroll UNROLLED_STEPS<V>
  for (u32 step = 1; step < LANES; step *= 2) {
    const V earlier = shuffle<LANES>(mine, lane - step);
    if (lane >= step && lane < live) mine = combine(earlier, mine);
  }
  return mine;
}
