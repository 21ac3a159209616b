// A scan that counts, as a filter does. In both templates, block number `index` of `count` takes its
// part of the points, and the lane that ends the last part gets the total.

// Adjacent lanes take adjacent points, so what a filter keeps is written densely, and a vote tells each
// lane how many of those before it count. Each lane has WIDTH points, which lie 32 apart. If `finish`
// acts on ONLY_COUNTED points, it may be called beyond the end.
template <u32 WARPS, u32 FAN_IN, u32 WIDTH, bool ONLY_COUNTED, class I, class Tile, class Point, class Finish>
HELPER Run<I> count_block(I begin, I end, u32 index, u32 count, u64* slots, u32 epoch, Tile tile,
                          Point point, Finish finish) {
  static_assert(WIDTH <= 32, "the flags of a tile share a word");
  constexpr u32 SPAN = 32 * WIDTH;
  const I start = begin + (I)index * (WARPS * SPAN), from = start + threadIdx.x / 32 * SPAN;
  const I first = from + threadIdx.x % 32, to = from + count_before(from, end, SPAN);
  const auto add = [](I a, I b) { return a + b; };

  decltype(point(from)) items[WIDTH] = {};
  u32 flags = 0;
  if (to - from == SPAN) {
    fetch(first, WIDTH, items, tile, point);
#pragma unroll
    for (u32 k = 0; k < WIDTH; ++k) flags |= (u32)items[k].is_counted << k;
  } else if (from < to) {
#pragma unroll
    for (u32 k = 0; k < WIDTH; ++k) {
      items[k] = point(first + 32 * k < to ? first + 32 * k : to - 1);
      flags |= (u32)(items[k].is_counted & first + 32 * k < to) << k;
    }
  }
  const I own = from_lane<32>(fold_lanes<32>((I)__popc(flags), 32, add), 0);
  const u32 live = (count_before(start, end, WARPS * SPAN) + SPAN - 1) / SPAN;
  I before = before_warp<WARPS, FAN_IN>(own, live, index, count, slots, epoch, add).value;
  const u32 earlier = earlier_lanes(), left = ONLY_COUNTED ? SPAN : count_before(first, to, SPAN);
#pragma unroll
  for (u32 k = 0; k < WIDTH; ++k) {
    const bool is_counted = flags & 1u << k;
    const u32 votes = __ballot_sync(WHOLE_WARP, is_counted);
    if (32 * k < left) finish(first + 32 * k, before + __popc(votes & earlier), is_counted, items[k].kept);
    before += __popc(votes);
  }
  return {before, from < end && to == end && threadIdx.x % 32 == 0};
}

// The optimiser cannot take the address apart, and so does not compute it anew for each store.
template <class T> HELPER T* opaque_shared(T* pointer) {
#ifdef __CUDA_ARCH__
  return (T*)__cvta_shared_to_generic(opaque(__cvta_generic_to_shared(pointer)));
#else
  return pointer;
#endif
}

// A warp packs the counted items of its live lanes at `to`, and gives their number.
template <class Item, u32 WIDTH, class Kept>
HELPER u32 pack_round(const Item (&items)[WIDTH], bool is_live, Kept* to) {
  // Written this way, each flag costs one instruction and no register of its own.
  u32 flags = 0;
#pragma unroll
  for (u32 k = 0; k < WIDTH; ++k) {
    if (items[k].is_counted) flags = opaque(flags | 1u << k);
  }
  if (!is_live) flags = 0;
  const u32 through = scan_lanes<32>((u32)__popc(flags), 32, [](u32 a, u32 b) { return a + b; });
  to += through;
#pragma unroll
  for (u32 k = WIDTH; k-- > 0;) {
    to = opaque_shared(flags & 1u << k ? to - 1 : to);
    if (flags & 1u << k) *to = items[k].kept;
  }
  return from_lane<32>(through, 31);
}

// Each lane has TILES tiles of WIDTH adjacent points. What counts waits in shared memory, and only that
// is finished, by a `finish` that does not ask for its point.
template <u32 WARPS, u32 FAN_IN, u32 TILES, u32 WIDTH, class I, class Tile, class Point, class Finish>
HELPER Run<I> pack_block(I begin, I end, u32 index, u32 count, u64* slots, u32 epoch, Tile tile,
                         Point point, Finish finish) {
  typedef decltype(point(begin)) Item;
  constexpr u32 ROUND = 32 * WIDTH, SPAN = TILES * ROUND;
  __shared__ decltype(Item::kept) staged[WARPS][SPAN];
  const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const I start = begin + (I)index * (WARPS * SPAN), from = start + warp * SPAN;
  const u32 points = count_before(from, end, SPAN), tiled = points - points % WIDTH;

  // A lane with nothing to do repeats the work of the first.
  u32 own = 0;
#pragma unroll 1
  for (u32 done = 0; done < tiled; done += ROUND) {
    const bool is_live = done + lane * WIDTH < tiled;
    Item items[WIDTH];
    fetch(from + done + (is_live ? lane * WIDTH : 0), WIDTH, items, tile, point);
    own += pack_round(items, is_live, staged[warp] + own);
  }
  if (tiled < points) {
    const bool is_live = tiled + lane < points;
    const Item items[1] = {point(from + tiled + (is_live ? lane : 0))};
    own += pack_round(items, is_live, staged[warp] + own);
  }
  const u32 live = (count_before(start, end, WARPS * SPAN) + SPAN - 1) / SPAN;
  const auto add = [](I a, I b) { return a + b; };
  const I before = before_warp<WARPS, FAN_IN>((I)own, live, index, count, slots, epoch, add).value;
  // After the first step, the lanes start at a multiple of 32, so that their stores fill sectors.
  const u32 head = -(u32)before % 32;
  const auto place = [&](u32 k) { finish(from, before + k, true, staged[warp][k]); };
  if (lane < head && lane < own) place(lane);
  u32 k = head + lane;
#pragma unroll 1
  for (; k + 3 * 32 < own; k += 4 * 32) place(k), place(k + 32), place(k + 2 * 32), place(k + 3 * 32);
#pragma unroll 1
  for (; k < own; k += 32) place(k);
  return {before + own, points > 0 && from + points == end && lane == 0};
}
