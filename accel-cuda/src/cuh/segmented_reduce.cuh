// Merge-path segmented reduction, which folds segments of any lengths at the speed of one dense
// pass over memory.
//
// The merge path lists the elements in order, with an end marker after each segment. Each block
// takes an equal span of that list, so neither one huge segment nor many empty ones unbalance the
// load. This departs from the usual algorithm in two ways:
//
// - Only blocks are balanced by merge path, and not threads. A block streams its elements through
//   shared memory, where one thread reduces each segment's range, or a warp if the range is long.
// - There is no fix-up kernel. A segment that crosses blocks is finished by the block that has its
//   end marker, from the carries that the earlier blocks publish (lookback.cuh).

// A range that is longer than this is reduced by a whole warp.
constexpr u32 LONG_RANGE = 48;

// A 32-way search by a warp, for the first index in `low..high` at which `is_before` is false.
template <class I, class Test> HELPER I warp_search(I low, I high, Test is_before) {
  while (low < high) {
    const I step = (high - low + 31) / 32, probe = low + (threadIdx.x % 32 + 1) * step - 1;
    low += __popc(__ballot_sync(FULL_MASK, probe < high && is_before(probe))) * step;
    high = low + step - 1 < high ? low + step - 1 : high;
  }
  return low;
}

template <int UNROLLED, class V, class Get, class Combine>
HELPER V thread_reduce_range(u32 from, u32 to, Get get, Combine combine) {
  V accumulator = {};
  if (from < to) accumulator = get(from);
#pragma unroll UNROLLED
  for (u32 k = from + 1; k < to; ++k) accumulator = combine(accumulator, get(k));
  return accumulator;
}

// A warp reduces a range that is not empty, and every lane gets the result.
template <class V, class Get, class Combine>
HELPER V warp_reduce_range(u32 from, u32 to, Get get, Combine combine) {
  // An odd count for each lane avoids bank conflicts.
  const u32 per_lane = (to - from + 31) / 32 | 1, first = from + threadIdx.x % 32 * per_lane;
  const V own = thread_reduce_range<1, V>(first, first + count_before(first, to, per_lane), get, combine);
  return shuffle<32>(warp_reduce<32>(own, (to - from + per_lane - 1) / per_lane, combine), 0);
}

// Each lane of a warp passes its own range, and gets the reduction of that range.
template <class V, class Get, class Combine>
HELPER Partial<V> reduce_lane_ranges(u32 from, u32 to, Get get, Combine combine) {
  const bool is_long = to - from > LONG_RANGE;
  Partial<V> partial = {thread_reduce_range<4, V>(from, is_long ? from : to, get, combine), from < to};
  for (u32 rest = __ballot_sync(FULL_MASK, is_long); rest != 0; rest &= rest - 1) {
    const u32 owner = __ffs(rest) - 1;
    const V total = warp_reduce_range<V>(shuffle<32>(from, owner), shuffle<32>(to, owner), get, combine);
    if (threadIdx.x % 32 == owner) partial.value = total;
  }
  return partial;
}

// Reduces the segments from `first_row` to `end_row`. A `tile` is WIDTH elements that lie THREADS
// apart, and the block stages STAGED elements at a time.
template <u32 THREADS, u32 WIDTH, u32 STAGED, class V, class I, class Offset, class Tile, class Point,
          class Combine, class Finish>
HELPER void segmented_reduce(I first_row, I end_row, I span, u64* lookback_state, Offset offset,
                             Tile tile, Point point, Combine combine, Finish finish) {
  __shared__ V staged[STAGED];
  // `carry` is the accumulator of the current segment. `head` is this block's partial result for a
  // segment that began in an earlier block.
  __shared__ Partial<V> carry, head;
  // These live in shared memory because registers limit this kernel's occupancy.
  __shared__ I rows[2], begin, end, limit;
  __shared__ Ticket own;
  __shared__ u32 first_block;
  const Ticket ticket = take_ticket(lookback_state);
  const I origin = offset(first_row), start = ticket.number * span;
  // The position on the merge path of a segment's first element, or of its end marker if it is
  // empty.
  const auto path_position = [&](I row) { return offset(row) - origin + (row - first_row); };
  const u32 warp = threadIdx.x / 32;
  if (warp < 2) {
    const I row = warp_search(first_row, end_row,
                              [&](I row) { return path_position(row + 1) <= start + warp * span; });
    if (threadIdx.x % 32 == 0) rows[warp] = row;
  }
  __syncthreads();
  // The block has the end markers of segments `low` up to but excluding `high`, and perhaps
  // elements of `high`.
  const I low = rows[0], &high = rows[1];
  if (low == end_row) return;
  if (threadIdx.x == 0) {
    begin = origin + start - (low - first_row), limit = offset(end_row);
    end = high == end_row ? limit : origin + start + span - (high - first_row);
    carry = {}, own = ticket, first_block = path_position(low) / span;
  }
  __syncthreads();

  I next = low;
#pragma unroll 1
  for (I base = begin % 32 <= begin - origin ? begin / 32 * 32 : begin;; base += STAGED) {
    const I top = base + count_before(base, end, STAGED);
    I ends[2];
    const auto look_up = [&] {
      const I row = next + threadIdx.x;
      const bool exists = row <= high && row < end_row;
      ends[0] = exists ? offset(row) : top;
      ends[1] = exists ? offset(row + 1) : top;
    };
    look_up();
    // Elements of the neighbouring blocks may be staged too, so that nearly every tile is full.
    if (STAGED == WIDTH * THREADS && base + STAGED <= limit) {
      decltype(point(base)) items[WIDTH];
      compute_items(base + threadIdx.x, WIDTH, items, tile, point);
#pragma unroll
      for (u32 k = 0; k < WIDTH; ++k) staged[k * THREADS + threadIdx.x] = items[k].element;
    } else {
#pragma unroll 1
      for (u32 k = threadIdx.x; k < top - base; k += THREADS) staged[k] = point(base + k).element;
    }
    __syncthreads();
    for (;; look_up()) {
      const u32 from = count_before(base, ends[0] < begin ? begin : ends[0], top - base);
      const u32 to = count_before(base, ends[1], top - base);
      Partial<V> partial = reduce_lane_ranges<V>(from, to, [&](u32 k) { return staged[k]; }, combine);
      if (threadIdx.x == 0) partial = join(carry, partial, combine);
      const I row = next + threadIdx.x;
      const bool is_over = row < high && ends[1] <= top;
      const u32 over = __syncthreads_count(is_over);
      if (is_over && ends[0] < begin) head = partial;
      else if (is_over) finish(row, partial.value);
      if (threadIdx.x == over % THREADS) carry = is_over ? Partial<V>{} : partial;
      next += over;
      if (over < THREADS) break;
    }
    if (top == end) break;
  }

  __syncthreads();
  if (warp != 0) return;
  if (threadIdx.x == 0 && carry.any) publish(lookback_state + 1, own.number, own.epoch, carry.value);
  if (rows[0] == high || offset(rows[0]) >= begin) return;
  const auto published = [&](u32 block) { return wait_for<V>(lookback_state + 1, block, own.epoch); };
  const V earlier = warp_reduce_range<V>(first_block, own.number, published, combine);
  if (threadIdx.x == 0) finish(rows[0], join(Partial<V>{earlier, true}, head, combine).value);
}
