// How the lanes of a warp pass values of any type, and how a thread holds a tile of them.

// A value as the words that shuffles and volatile accesses move.
template <class V> union Words {
  static constexpr u32 COUNT = (sizeof(V) + 3) / 4;
  u32 words[COUNT];
  V value;
};

// Steps on a wide value are not unrolled: they would only take long to compile. This is for loops
// of at most five steps, whose number is a constant.
template <class V> constexpr int UNROLLED_STEPS = sizeof(V) <= 32 ? 5 : 1;

constexpr u32 WHOLE_WARP = 0xffffffffu;

// The value of lane `source` in this thread's team of LANES. The whole warp must call this:
// a shuffle among only some lanes is several times slower.
template <u32 LANES, class V> HELPER V from_lane(V mine, u32 source) {
  if (LANES == 1) return mine;
  Words<V> parcel = {};
  parcel.value = mine;
#pragma unroll
  for (u32 k = 0; k < Words<V>::COUNT; ++k) parcel.words[k] = __shfl_sync(WHOLE_WARP, parcel.words[k], source, LANES);
  return parcel.value;
}

// A block has the second cache fetch some elements, a line for each thread.
template <u32 THREADS, class T> HELPER void prefetch_run(const T* from, u32 count) {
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
HELPER u32 earlier_lanes() { return (1u << threadIdx.x % 32) - 1; }

// How many of the `most` positions from `first` on lie before `end`.
template <class I> HELPER u32 count_before(I first, I end, u32 most) {
  return first >= end ? 0 : end - first < most ? (u32)(end - first) : most;
}

// Element `k` of an array. Plain indexing would move the array out of registers.
template <class T, u32 N> HELPER T pick(const T (&items)[N], u32 k) {
  T item = items[0];
#pragma unroll
  for (u32 j = 1; j < N; ++j) {
    if (j == k) item = items[j];
  }
  return item;
}

// Computes the first `count` items of the tile at `first`: all at once if that is all of them.
template <class I, class Item, u32 WIDTH, class Tile, class Point>
HELPER void fetch(I first, u32 count, Item (&items)[WIDTH], Tile tile, Point point) {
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

// Folds the values of the first `live` lanes of a team, earlier first. Lane 0 gets the result.
template <u32 LANES, class V, class Combine>
HELPER V fold_lanes(V mine, u32 live, Combine combine) {
  const u32 lane = threadIdx.x % LANES;
#pragma unroll UNROLLED_STEPS<V>
  for (u32 step = 1; step < LANES; step *= 2) {
    const V later = from_lane<LANES>(mine, lane + step);
    if (lane + step < live) mine = combine(mine, later);
  }
  return mine;
}

// Gives each of the first `live` lanes of a team the fold of the values up to its own.
template <u32 LANES, class V, class Combine>
HELPER V scan_lanes(V mine, u32 live, Combine combine) {
  const u32 lane = threadIdx.x % LANES;
#pragma unroll UNROLLED_STEPS<V>
  for (u32 step = 1; step < LANES; step *= 2) {
    const V earlier = from_lane<LANES>(mine, lane - step);
    if (lane >= step && lane < live) mine = combine(earlier, mine);
  }
  return mine;
}
