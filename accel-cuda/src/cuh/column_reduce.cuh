// Column reduction: folds along an axis that is not the contiguous one.
//
// A row here is the sequence that gives one result, so adjacent rows are adjacent in memory. A
// block takes a strip of rows and has the shape THREADS_X by THREADS_Y. Threads along x take
// adjacent rows, so that their loads coalesce, and threads along y share the steps of the reduced
// axis.
//
// Unlike the usual column reduction, the blocks of a strip combine neither by atomics nor in a
// second kernel, but in a fixed tree as in reduce.cuh. The operator needs no identity and need not
// commute.

// Reduces along y, in order, the values of the threads with y below `live`. The threads with y = 0
// get the results. The block must pass a barrier before it calls this again.
template <u32 THREADS_X, u32 THREADS_Y, class V, class Combine>
HELPER V reduce_along_y(V mine, u32 live, Combine combine) {
  __shared__ V cells[THREADS_Y > 1 ? THREADS_X * THREADS_Y : 1];
  const u32 y = threadIdx.x / THREADS_X;
#pragma unroll 1
  for (u32 step = 1; step < THREADS_Y && step < live; step *= 2) {
    const u32 phase = y & (2 * step - 1);
    if (phase == step) cells[threadIdx.x] = mine;
    __syncthreads();
    if (phase == 0 && y + step < live) mine = combine(mine, cells[threadIdx.x + step * THREADS_X]);
  }
  return mine;
}

// Reduces the points from `first` on that lie STRIDE apart and before `end`. There is at least one,
// and there are fewer than WIDTH. If they are BATCHED, their loads are all issued before any is used.
template <u32 WIDTH, u32 STRIDE, bool BATCHED, class I, class Point, class Combine>
HELPER auto reduce_partial_tile(I first, I end, Point point, Combine combine) {
  auto total = point(first);
  if constexpr (BATCHED && WIDTH > 2) {
    decltype(total) later[WIDTH - 2];
#pragma unroll
    for (u32 k = 1; k + 1 < WIDTH; ++k) later[k - 1] = point(first + k * STRIDE < end ? first + k * STRIDE : first);
#pragma unroll
    for (u32 k = 1; k + 1 < WIDTH; ++k) {
      if (first + k * STRIDE < end) total = combine(total, later[k - 1]);
    }
  } else {
#pragma unroll 1
    for (I at = first + STRIDE; at < end; at += STRIDE) total = combine(total, point(at));
  }
  return total;
}

// Reduces the steps from `begin` to `end`, of which there are at most `span`. A tile is WIDTH steps
// that lie STRIDE apart. With a STRIDE of 1 each y takes a contiguous slice of the steps, and
// otherwise the steps are interleaved. BATCHED is as for `reduce_partial_tile`.
template <u32 THREADS_X, u32 THREADS_Y, u32 WIDTH, u32 STRIDE, bool BATCHED, class I, class Tile, class Point,
          class Combine>
HELPER auto reduce_strip(I begin, I end, I span, Tile tile, Point point, Combine combine) {
  const I slice = STRIDE == 1 ? span / THREADS_Y : 1, from = begin + threadIdx.x / THREADS_X * slice;
  const I to = STRIDE == 1 && from + slice < end ? from + slice : end;
  decltype(point(begin)) accumulator = {};
  I at = from;
#pragma unroll 1
  for (; at + (WIDTH - 1) * STRIDE < to; at += WIDTH * STRIDE) {
    const auto next = tile(at);
    accumulator = at == from ? next : combine(accumulator, next);
  }
  if (WIDTH > 1 && at < to) {
    const auto next = reduce_partial_tile<WIDTH, STRIDE, BATCHED>(at, to, point, combine);
    accumulator = at == from ? next : combine(accumulator, next);
  }
  const I live = (end - begin + slice - 1) / slice;
  return reduce_along_y<THREADS_X, THREADS_Y>(accumulator, live < THREADS_Y ? (u32)live : THREADS_Y, combine);
}

// Reduces the `count` children from `first` on as a binary tree. `count` is from 1 to MOST.
template <u32 MOST, class Child, class Combine>
HELPER auto tree_reduce(u32 first, u32 count, Child child, Combine combine) {
  if constexpr (MOST == 1) {
    return child(first);
  } else {
    constexpr u32 HALF = MOST > 4 ? 4 : MOST > 2 ? 2 : 1;
    static_assert(MOST <= 2 * HALF, "a thread takes at most eight children");
    const auto earlier = tree_reduce<HALF>(first, count, child, combine);
    if (count <= HALF) return earlier;
    return combine(earlier, tree_reduce<MOST - HALF>(first + HALF, count - HALF, child, combine));
  }
}

// Like `grid_reduce`, for the values at y = 0 in each of the `count` blocks of a strip. The last
// child of a node to arrive reduces the node, with up to PER_THREAD children for each thread.
template <u32 THREADS_X, u32 THREADS_Y, u32 PER_THREAD, class V, class Combine>
HELPER bool grid_reduce_strip(V& mine, u32 index, u32 count, u32* partials, u32* arrivals, Combine combine) {
  constexpr u32 WORDS = Words<V>::COUNT, FAN_IN = THREADS_Y * PER_THREAD;
  __shared__ bool is_last;
  while (count > 1) {
    const u32 parent = index / FAN_IN, parents = (count + FAN_IN - 1) / FAN_IN;
    const u32 children = count_before(parent * FAN_IN, count, FAN_IN);
    const auto word = [&](u32 block, u32 k) -> volatile u32& {
      u32* at = partials + ((u64)block * WORDS + k) * THREADS_X + threadIdx.x % THREADS_X;
      TOUCH(at);
      return *at;
    };
    Words<V> packed = {};
    packed.value = mine;
    if (threadIdx.x < THREADS_X) {
#pragma unroll
      for (u32 k = 0; k < WORDS; ++k) word(index, k) = packed.words[k];
      __threadfence();
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      is_last = atomicInc(arrivals + parent, children - 1) == children - 1;
      __threadfence();
    }
    __syncthreads();
    if (!is_last) return false;

    // With a power of two for each thread, the grouping is a binary tree. Separate launches can
    // then compute its subtrees and still give the same bits.
    u32 per_thread = 1;
    while (per_thread * THREADS_Y < children) {
      per_thread = 2 * per_thread < PER_THREAD ? 2 * per_thread : PER_THREAD;
    }
    const u32 first = threadIdx.x / THREADS_X * per_thread;
    const auto child = [&](u32 m) {
#pragma unroll
      for (u32 k = 0; k < WORDS; ++k) packed.words[k] = word(parent * FAN_IN + m, k);
      return packed.value;
    };
    if (first < children) {
      mine = tree_reduce<PER_THREAD>(first, count_before(first, children, per_thread), child, combine);
    }
    mine = reduce_along_y<THREADS_X, THREADS_Y>(mine, (children + per_thread - 1) / per_thread, combine);
    partials += (u64)count * WORDS * THREADS_X;
    arrivals += parents;
    index = parent;
    count = parents;
  }
  return true;
}
