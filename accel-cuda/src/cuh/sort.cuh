// One digit of a stable radix sort, from the lowest digit up. Each block owns `span` adjacent keys.
// It counts its digits; the counts are summed; and it moves each element to its place.
//
// `counts` has a row for each digit with an entry for each block, and then the total of each row.

constexpr u32 DIGITS = 256;

// Keys are unsigned words. SIGN is their sign bit if they have one, and a float has INFINITE too.
template <class Word, u64 SIGN, u64 INFINITE> struct Key {
  typedef Word Bits;

  static HELPER u32 digit(Bits key, u32 shift) {
    if (INFINITE != 0 && (key & ~SIGN) > INFINITE) return DIGITS - 1;
    const Bits ordinal = INFINITE != 0 && (key & SIGN) ? (Bits)~key : (Bits)(key ^ SIGN);
    return ordinal >> shift & (DIGITS - 1);
  }
};

template <u32 THREADS, class K>
HELPER void count_digits(const typename K::Bits* keys, u64 len, u64 span, u32 shift, u64* counts) {
  constexpr u32 AT_ONCE = 8;
  __shared__ u32 seen[DIGITS];
  for (u32 d = threadIdx.x; d < DIGITS; d += THREADS) seen[d] = 0;
  __syncthreads();
  const u64 begin = blockIdx.x * span;
  const u32 own = count_before(begin, len, span);
  for (u32 first = threadIdx.x; first < own; first += AT_ONCE * THREADS) {
    typename K::Bits held[AT_ONCE];
#pragma unroll
    for (u32 k = 0; k < AT_ONCE; ++k) {
      held[k] = first + k * THREADS < own ? load(keys + begin + first + k * THREADS) : 0;
    }
#pragma unroll
    for (u32 k = 0; k < AT_ONCE; ++k) {
      if (first + k * THREADS < own) atomicAdd(seen + K::digit(held[k], shift), 1u);
    }
  }
  __syncthreads();
  for (u32 d = threadIdx.x; d < DIGITS; d += THREADS) {
    store(counts + d * gridDim.x + blockIdx.x, (u64)seen[d]);
  }
}

// A warp turns `count` numbers into the sums of those before each, and gives their total.
template <class Get, class Put> HELPER auto sum_before(u32 count, Get get, Put put) {
  typedef decltype(get(0)) Number;
  Number total = 0;
  for (u32 k = threadIdx.x % 32; k - threadIdx.x % 32 < count; k += 32) {
    const Number own = k < count ? get(k) : 0;
    const Number through = total + scan_lanes<32>(own, 32, [](Number a, Number b) { return a + b; });
    if (k < count) put(k, through - own);
    total = from_lane<32>(through, 31);
  }
  return total;
}

// Each warp takes a digit.
template <u32 THREADS> HELPER void sum_counts(u64* counts, u32 blocks) {
  const u32 digit = (blockIdx.x * THREADS + threadIdx.x) / 32;
  u64* row = counts + digit * blocks;
  const u64 total = sum_before(
      blocks, [&](u32 k) { return load(row + k); }, [&](u32 k, u64 sum) { store(row + k, sum); });
  if (threadIdx.x % 32 == 0) store(counts + DIGITS * blocks + digit, total);
}

template <class T> struct Move {
  const T* from;
  T* to;
};

// The lanes of this warp that have the same digit.
HELPER u32 same_digit(u32 digit) {
  u32 peers = WHOLE_WARP;
#pragma unroll
  for (u32 bit = 1; bit < DIGITS; bit *= 2) {
    const u32 set = __ballot_sync(WHOLE_WARP, digit & bit);
    peers &= digit & bit ? set : ~set;
  }
  return peers;
}

// A tile whose order is known. It passes through shared memory, so that the elements of one digit
// are written together.
template <u32 THREADS, u32 ITEMS> struct Tile {
  // Where each element of this thread goes in the tile. They lie 32 apart, from `mine` on.
  const u32 (&places)[ITEMS];
  const u8* digits;
  const u64* base;
  uint4* stage;
  u32 mine, live;

  template <class T> HELPER void write(T* to, const T (&held)[ITEMS]) const {
#pragma unroll
    for (u32 k = 0; k < ITEMS; ++k) {
      if (mine + 32 * k < live) ((T*)stage)[places[k]] = held[k];
    }
    __syncthreads();
#pragma unroll
    for (u32 k = 0; k < ITEMS; ++k) {
      const u32 place = k * THREADS + threadIdx.x;
      if (place < live) store(to + (base[digits[place]] + place), ((T*)stage)[place]);
    }
    __syncthreads();
  }

  template <class T> HELPER void move(const T* from, T* to) const {
    T held[ITEMS];
#pragma unroll
    for (u32 k = 0; k < ITEMS; ++k) held[k] = mine + 32 * k < live ? load(from + mine + 32 * k) : T{};
    write(to, held);
  }
};

// The first column holds the keys, and none has elements of more than WIDEST bytes.
template <u32 THREADS, u32 ITEMS, u32 WIDEST, class K, class... Rest>
HELPER void move_elements(u64 len, u64 span, u32 shift, const u64* counts,
                          Move<typename K::Bits> keys, Move<Rest>... rest) {
  constexpr u32 WARPS = THREADS / 32, TILE = THREADS * ITEMS;
  // For each digit: where its next key goes; where its place in the tile goes; and that place.
  __shared__ u64 next[DIGITS], base[DIGITS];
  __shared__ u32 starts[DIGITS];
  __shared__ u16 ranks[WARPS][DIGITS];
  __shared__ u8 sorted_digits[TILE];
  __shared__ uint4 stage[TILE * WIDEST / 16];
  const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32, mine = warp * 32 * ITEMS + lane;
  if (warp == 0) {
    sum_before(
        DIGITS, [&](u32 d) { return load(counts + DIGITS * gridDim.x + d); },
        [&](u32 d, u64 sum) { next[d] = sum + load(counts + d * gridDim.x + blockIdx.x); });
  }

  const u64 begin = blockIdx.x * span, end = begin + count_before(begin, len, span);
#pragma unroll 1
  for (u64 tile = begin; tile < end; tile += TILE) {
    const u32 live = count_before(tile, end, TILE);
    typename K::Bits held[ITEMS];
    u32 places[ITEMS];
#pragma unroll
    for (u32 k = 0; k < ITEMS; ++k) {
      held[k] = mine + 32 * k < live ? load(keys.from + tile + mine + 32 * k) : 0;
    }
    // What lies past the end has the highest digit and comes last, so it stays past the end.
    const auto digit = [&](u32 k) { return mine + 32 * k < live ? K::digit(held[k], shift) : DIGITS - 1; };

    // The rank of each key among those of its digit in its warp.
    for (u32 d = lane; d < DIGITS; d += 32) ranks[warp][d] = 0;
    __syncwarp();
#pragma unroll
    for (u32 k = 0; k < ITEMS; ++k) {
      const u32 d = digit(k), peers = same_digit(d), before = ranks[warp][d];
      __syncwarp();
      if ((peers & earlier_lanes()) == 0) ranks[warp][d] = before + __popc(peers);
      __syncwarp();
      places[k] = before + __popc(peers & earlier_lanes());
    }
    __syncthreads();

    // Then in the block, and then in the tile.
    for (u32 d = threadIdx.x; d < DIGITS; d += THREADS) {
      u32 total = 0;
#pragma unroll
      for (u32 w = 0; w < WARPS; ++w) {
        const u32 own = ranks[w][d];
        ranks[w][d] = total;
        total += own;
      }
      starts[d] = total;
    }
    __syncthreads();
    if (warp == 0) {
      sum_before(DIGITS, [&](u32 d) { return starts[d]; }, [&](u32 d, u32 start) {
        base[d] = next[d] - start;
        next[d] += starts[d];
        starts[d] = start;
      });
    }
    __syncthreads();
#pragma unroll
    for (u32 k = 0; k < ITEMS; ++k) {
      const u32 d = digit(k);
      places[k] += starts[d] + ranks[warp][d];
      sorted_digits[places[k]] = d;
    }

    const Tile<THREADS, ITEMS> sorted = {places, sorted_digits, base, stage, mine, live};
    sorted.write(keys.to, held);
    (sorted.move(rest.from + tile, rest.to), ...);
  }
}
