// Several loops over a row that is too long for a block's registers.
//
// One block runs all the loops of a row, one after another. So few rows are in progress at a time
// that the later loops find in the caches what the registers do not hold, and memory is read once.
// The operators must commute, since the threads' steps are interleaved.

// The block folds the steps from `begin` to `end`, of which there are at least THREADS, and every
// thread gets the result. A tile is WIDTH steps that lie THREADS apart. If IS_REVERSED, the loop
// starts at the end of the row, which the loop before it has used most recently.
template <u32 THREADS, u32 WIDTH, bool IS_REVERSED, class I, class Tile, class Point, class Combine>
HELPER auto fold_cached_row(I begin, I end, Tile tile, Point point, Combine combine) {
  constexpr u32 STEP = THREADS * WIDTH;
  const I tiles = (end - begin) / STEP, first = begin + threadIdx.x;
  decltype(point(end)) accumulator = {};
  bool any = false;
  const auto add = [&](const decltype(accumulator)& next) {
    accumulator = any ? combine(accumulator, next) : next;
    any = true;
  };
  const auto remainder = [&] {
#pragma unroll 4
    for (I at = first + tiles * STEP; at < end; at += THREADS) add(point(at));
  };
  if (IS_REVERSED) remainder();
#pragma unroll 1
  for (I k = 0; k < tiles; ++k) add(tile(first + (IS_REVERSED ? tiles - 1 - k : k) * STEP));
  if (!IS_REVERSED) remainder();
  if constexpr (__is_empty(decltype(accumulator))) {
    return accumulator;
  } else {
    return group_all_reduce<THREADS>(accumulator, THREADS, combine);
  }
}
