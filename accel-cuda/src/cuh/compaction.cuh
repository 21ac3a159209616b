// Single-pass stream compaction: a scan that counts the selected points, with decoupled look-back
// (lookback.cuh) between blocks.
//
// `compact_by_ballot` ranks the points of a warp by ballot and population count. `compact_staged`
// first compacts narrow elements in shared memory, so that it can load them as vectors. Unlike the
// usual compaction, neither stores the output itself: each passes a point's rank to `finish`, which
// is the rest of the fused kernel.
//
// In both, block number `index` of `count` takes its share of the points, and lane 0 of the warp
// that has the last point gets the number of selected points.

// Adjacent lanes take adjacent points, so the selected points are written densely, and a ballot
// tells each lane how many earlier lanes have one. Each lane has WIDTH points, which lie 32 apart.
// ONLY_SELECTED says that `finish` does nothing for other points, so it may be called past the end.
template <u32 WARPS, u32 FAN_IN, u32 WIDTH, bool ONLY_SELECTED, class I, class Tile, class Point,
          class Finish>
HELPER Partial<I> compact_by_ballot(I begin, I end, u32 index, u32 count, u64* slots, u32 epoch, Tile tile,
                                    Point point, Finish finish) {
  static_assert(WIDTH <= 32, "the flags of a tile share a word");
  constexpr u32 SPAN = 32 * WIDTH;
  const I start = begin + (I)index * (WARPS * SPAN), from = start + threadIdx.x / 32 * SPAN;
  const I first = from + threadIdx.x % 32, to = from + count_before(from, end, SPAN);
  const auto add = [](I a, I b) { return a + b; };

  decltype(point(from)) items[WIDTH] = {};
  u32 flags = 0;
  if (to - from == SPAN) {
    compute_items(first, WIDTH, items, tile, point);
#pragma unroll
    for (u32 k = 0; k < WIDTH; ++k) flags |= (u32)items[k].is_selected << k;
  } else if (from < to) {
#pragma unroll
    for (u32 k = 0; k < WIDTH; ++k) {
      items[k] = point(first + 32 * k < to ? first + 32 * k : to - 1);
      flags |= (u32)(items[k].is_selected & first + 32 * k < to) << k;
    }
  }
  const I own = shuffle<32>(warp_reduce<32>((I)__popc(flags), 32, add), 0);
  const u32 live = (count_before(start, end, WARPS * SPAN) + SPAN - 1) / SPAN;
  I before = lookback_prefix<WARPS, FAN_IN>(own, live, index, count, slots, epoch, add).value;
  const u32 earlier = lanemask_lt(), left = ONLY_SELECTED ? SPAN : count_before(first, to, SPAN);
#pragma unroll
  for (u32 k = 0; k < WIDTH; ++k) {
    const bool is_selected = flags & 1u << k;
    const u32 votes = __ballot_sync(FULL_MASK, is_selected);
    if (32 * k < left) {
      finish(first + 32 * k, before + __popc(votes & earlier), is_selected, items[k].payload);
    }
    before += __popc(votes);
  }
  return {before, from < end && to == end && threadIdx.x % 32 == 0};
}

// An optimisation barrier for a pointer to shared memory. Without it, the optimiser would recompute
// the address for each store.
template <class T> HELPER T* opaque_shared(T* pointer) {
#ifdef __CUDA_ARCH__
  return (T*)__cvta_shared_to_generic(opaque(__cvta_generic_to_shared(pointer)));
#else
  return pointer;
#endif
}

// A warp writes the payloads of the selected items of its live lanes densely at `to`, and returns
// their number.
template <class Item, u32 WIDTH, class Payload>
HELPER u32 stage_selected(const Item (&items)[WIDTH], bool is_live, Payload* to) {
  // Written this way, each flag costs one instruction and no register of its own.
  u32 flags = 0;
#pragma unroll
  for (u32 k = 0; k < WIDTH; ++k) {
    if (items[k].is_selected) flags = opaque(flags | 1u << k);
  }
  if (!is_live) flags = 0;
  const u32 inclusive = warp_scan<32>((u32)__popc(flags), 32, [](u32 a, u32 b) { return a + b; });
  to += inclusive;
#pragma unroll
  for (u32 k = WIDTH; k-- > 0;) {
    to = opaque_shared(flags & 1u << k ? to - 1 : to);
    if (flags & 1u << k) *to = items[k].payload;
  }
  return shuffle<32>(inclusive, 31);
}

// Each lane has TILES tiles of WIDTH adjacent points. The selected payloads wait in shared memory
// during the look-back. `finish` is called only for those, and must not use the position of its
// point.
template <u32 WARPS, u32 FAN_IN, u32 TILES, u32 WIDTH, class I, class Tile, class Point, class Finish>
HELPER Partial<I> compact_staged(I begin, I end, u32 index, u32 count, u64* slots, u32 epoch, Tile tile,
                                 Point point, Finish finish) {
  typedef decltype(point(begin)) Item;
  constexpr u32 STEP = 32 * WIDTH, SPAN = TILES * STEP;
  __shared__ decltype(Item::payload) staged[WARPS][SPAN];
  const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const I start = begin + (I)index * (WARPS * SPAN), from = start + warp * SPAN;
  const u32 points = count_before(from, end, SPAN), tiled = points - points % WIDTH;

  // A lane that has no tile recomputes that of lane 0, and selects nothing.
  u32 own = 0;
#pragma unroll 1
  for (u32 done = 0; done < tiled; done += STEP) {
    const bool is_live = done + lane * WIDTH < tiled;
    Item items[WIDTH];
    compute_items(from + done + (is_live ? lane * WIDTH : 0), WIDTH, items, tile, point);
    own += stage_selected(items, is_live, staged[warp] + own);
  }
  if (tiled < points) {
    const bool is_live = tiled + lane < points;
    const Item items[1] = {point(from + tiled + (is_live ? lane : 0))};
    own += stage_selected(items, is_live, staged[warp] + own);
  }
  const u32 live = (count_before(start, end, WARPS * SPAN) + SPAN - 1) / SPAN;
  const auto add = [](I a, I b) { return a + b; };
  const I before = lookback_prefix<WARPS, FAN_IN>((I)own, live, index, count, slots, epoch, add).value;
  // Peel off a head, so that later iterations start at a multiple of 32 and their stores fill whole
  // sectors.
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
