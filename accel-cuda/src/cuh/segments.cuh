// Folds segments of any lengths at the speed of one dense pass.
//
// Think of the elements in order, with a mark after those of each segment. Each block takes an equal
// span of that list, so neither one huge segment nor many empty ones hold it up. It streams its
// elements through shared memory, where a thread folds each segment's part. A segment that crosses
// blocks is finished by the one with its mark, from what the others post.

// A part that is longer than this is folded by a whole warp.
constexpr u32 LONG_PART = 48;

// A warp finds the first of `low..high` of which `is_before` is false.
template <class I, class Test> HELPER I search(I low, I high, Test is_before) {
  while (low < high) {
    const I step = (high - low + 31) / 32, probe = low + (threadIdx.x % 32 + 1) * step - 1;
    low += __popc(__ballot_sync(WHOLE_WARP, probe < high && is_before(probe))) * step;
    high = low + step - 1 < high ? low + step - 1 : high;
  }
  return low;
}

template <int UNROLLED, class V, class Get, class Combine>
HELPER V fold_alone(u32 from, u32 to, Get get, Combine combine) {
  V total = {};
  if (from < to) total = get(from);
#pragma unroll UNROLLED
  for (u32 k = from + 1; k < to; ++k) total = combine(total, get(k));
  return total;
}

// A warp folds a range that is not empty, and each lane gets the result.
template <class V, class Get, class Combine>
HELPER V fold_together(u32 from, u32 to, Get get, Combine combine) {
  // An odd share keeps the lanes in different banks.
  const u32 share = (to - from + 31) / 32 | 1, first = from + threadIdx.x % 32 * share;
  const V own = fold_alone<1, V>(first, first + count_before(first, to, share), get, combine);
  return from_lane<32>(fold_lanes<32>(own, (to - from + share - 1) / share, combine), 0);
}

// Each lane of a warp gets the fold of its own range.
template <class V, class Get, class Combine>
HELPER Run<V> fold_parts(u32 from, u32 to, Get get, Combine combine) {
  const bool is_long = to - from > LONG_PART;
  Run<V> part = {fold_alone<4, V>(from, is_long ? from : to, get, combine), from < to};
  for (u32 rest = __ballot_sync(WHOLE_WARP, is_long); rest != 0; rest &= rest - 1) {
    const u32 owner = __ffs(rest) - 1;
    const V total = fold_together<V>(from_lane<32>(from, owner), from_lane<32>(to, owner), get, combine);
    if (threadIdx.x % 32 == owner) part.value = total;
  }
  return part;
}

// A `tile` is WIDTH elements that lie THREADS apart, and the block stages STAGED at a time.
template <u32 THREADS, u32 WIDTH, u32 STAGED, class V, class I, class Offset, class Tile, class Point,
          class Combine, class Finish>
HELPER void fold_segments(I first_row, I end_row, I span, u64* links, Offset offset, Tile tile,
                          Point point, Combine combine, Finish finish) {
  __shared__ V staged[STAGED];
  // What the segment at hand has so far, and the block's part of one that an earlier block began.
  __shared__ Run<V> carry, head;
  // These wait here, since registers decide how many blocks run at once.
  __shared__ I rows[2], begin, end, limit;
  __shared__ Ticket own;
  __shared__ u32 first_block;
  const Ticket ticket = take_ticket(links);
  const I origin = offset(first_row), start = ticket.number * span;
  // Where the list has the first element of a segment, or else its mark.
  const auto listed = [&](I row) { return offset(row) - origin + (row - first_row); };
  const u32 warp = threadIdx.x / 32;
  if (warp < 2) {
    const I row = search(first_row, end_row, [&](I row) { return listed(row + 1) <= start + warp * span; });
    if (threadIdx.x % 32 == 0) rows[warp] = row;
  }
  __syncthreads();
  // The block has the marks of the segments from `low` to `high`, and perhaps elements of `high`.
  const I low = rows[0], &high = rows[1];
  if (low == end_row) return;
  if (threadIdx.x == 0) {
    begin = origin + start - (low - first_row), limit = offset(end_row);
    end = high == end_row ? limit : origin + start + span - (high - first_row);
    carry = {}, own = ticket, first_block = listed(low) / span;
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
    // Elements of the blocks before and after may come along, so that nearly every tile is whole.
    if (STAGED == WIDTH * THREADS && base + STAGED <= limit) {
      decltype(point(base)) items[WIDTH];
      fetch(base + threadIdx.x, WIDTH, items, tile, point);
#pragma unroll
      for (u32 k = 0; k < WIDTH; ++k) staged[k * THREADS + threadIdx.x] = items[k].part;
    } else {
#pragma unroll 1
      for (u32 k = threadIdx.x; k < top - base; k += THREADS) staged[k] = point(base + k).part;
    }
    __syncthreads();
    for (;; look_up()) {
      const u32 from = count_before(base, ends[0] < begin ? begin : ends[0], top - base);
      const u32 to = count_before(base, ends[1], top - base);
      Run<V> part = fold_parts<V>(from, to, [&](u32 k) { return staged[k]; }, combine);
      if (threadIdx.x == 0) part = join(carry, part, combine);
      const I row = next + threadIdx.x;
      const bool is_over = row < high && ends[1] <= top;
      const u32 over = __syncthreads_count(is_over);
      if (is_over && ends[0] < begin) head = part;
      else if (is_over) finish(row, part.value);
      if (threadIdx.x == over % THREADS) carry = is_over ? Run<V>{} : part;
      next += over;
      if (over < THREADS) break;
    }
    if (top == end) break;
  }

  __syncthreads();
  if (warp != 0) return;
  if (threadIdx.x == 0 && carry.any) post(links + 1, own.number, own.epoch, carry.value);
  if (rows[0] == high || offset(rows[0]) >= begin) return;
  const auto posted = [&](u32 block) { return await<V>(links + 1, block, own.epoch); };
  const V earlier = fold_together<V>(first_block, own.number, posted, combine);
  if (threadIdx.x == 0) finish(rows[0], join(Run<V>{earlier, true}, head, combine).value);
}
