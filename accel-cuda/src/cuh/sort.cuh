// A stable radix sort, from the lowest digit up. One pass counts all digits. Then one pass for each
// moves the elements tile by tile, and each tile learns from those before it where its keys go.

constexpr u32 DIGITS = 256;

// Keys are unsigned words. SIGN is their sign bit if they have one, and a float has INFINITE too.
template <class Word, u64 SIGN, u64 INFINITE> struct Key {
  typedef Word Bits;
  // All its digits are the highest.
  static constexpr Bits LAST = (Bits)~SIGN;

  static HELPER u32 digit(Bits key, u32 shift) {
    if (INFINITE != 0 && (key & ~SIGN) > INFINITE) return DIGITS - 1;
    // Negating a negative float, and not inverting it, gives -0 the ordinal of 0.
    const Bits ordinal = INFINITE != 0 && (key & SIGN) ? (Bits)(0 - key) : (Bits)(key ^ SIGN);
    return ordinal >> shift & (DIGITS - 1);
  }
};

// The host sizes this too. After it, each tile has an entry for each value of a digit: a count times
// 4, plus a phase. The phase goes up by one when the count is the tile's own, and by another when it
// is where the next tile's keys go. So one digit leaves the entries ready for the next.
struct Ledger {
  u64 totals[8][DIGITS];
  u64 tickets[8];
};

HELPER u64 entry(const Ledger* ledger, u64 at, bool is_wide) {
  const volatile u64* wide = (const u64*)(ledger + 1) + at;
  const volatile u32* narrow = (const u32*)(ledger + 1) + at;
  return is_wide ? *wide : *narrow;
}

HELPER void set_entry(Ledger* ledger, u64 at, bool is_wide, u64 count, u32 phase) {
  volatile u64* wide = (u64*)(ledger + 1) + at;
  volatile u32* narrow = (u32*)(ledger + 1) + at;
  if (is_wide) {
    TOUCH(wide);
    *wide = 4 * count + phase % 4;
  } else {
    TOUCH(narrow);
    *narrow = 4 * (u32)count + phase % 4;
  }
}

// How many keys with this value of the digit go before those of a tile; 0 for the first.
HELPER u64 look_back(const Ledger* ledger, u32 tile, u32 value, u32 phase, bool is_wide) {
  constexpr u32 AT_ONCE = 4;
  u64 before = 0;
  while (tile > 0) {
    u64 found[AT_ONCE];
#pragma unroll
    for (u32 k = 0; k < AT_ONCE; ++k) {
      found[k] = entry(ledger, (u64)(tile > k ? tile - 1 - k : 0) * DIGITS + value, is_wide);
    }
#pragma unroll
    for (u32 k = 0; k < AT_ONCE; ++k) {
      const u32 progress = ((u32)found[k] - phase) % 4;
      if (progress == 0) {
        __nanosleep(20);
        break;
      }
      before += found[k] / 4;
      if (progress == 2) return before;
      --tile;
    }
  }
  return before;
}

template <u32 THREADS> HELPER void clear_ledger(u64* ledger, u64 words) {
  for (u64 k = blockIdx.x * THREADS + threadIdx.x; k < words; k += gridDim.x * THREADS) store(ledger + k, 0ull);
}

template <u32 THREADS, class K>
HELPER void count_digits(const typename K::Bits* keys, u64 len, u32 digits, Ledger* ledger) {
  constexpr u32 AT_ONCE = 8, MOST = sizeof(typename K::Bits);
  __shared__ u32 seen[MOST * DIGITS];
  for (u32 k = threadIdx.x; k < MOST * DIGITS; k += THREADS) seen[k] = 0;
  __syncthreads();
  const u64 round = AT_ONCE * THREADS;
  for (u64 first = blockIdx.x * round + threadIdx.x; first < len; first += gridDim.x * round) {
    const u32 left = count_before(first, len, round);
    typename K::Bits held[AT_ONCE];
#pragma unroll
    for (u32 k = 0; k < AT_ONCE; ++k) held[k] = k * THREADS < left ? load(keys + first + k * THREADS) : 0;
#pragma unroll
    for (u32 k = 0; k < AT_ONCE; ++k) {
#pragma unroll
      for (u32 d = 0; d < MOST; ++d) {
        if (k * THREADS < left && d < digits) atomicAdd(seen + d * DIGITS + K::digit(held[k], 8 * d), 1u);
      }
    }
  }
  __syncthreads();
  for (u32 k = threadIdx.x; k < digits * DIGITS; k += THREADS) {
    if (seen[k] != 0) atomicAdd(&ledger->totals[k / DIGITS][k % DIGITS], (u64)seen[k]);
  }
}

// The sum of the numbers of the threads before this one.
template <u32 THREADS, class Number> HELPER Number sum_before(Number own) {
  __shared__ Number sums[THREADS / 32];
  const Number through = scan_lanes<32>(own, 32, [](Number a, Number b) { return a + b; });
  if (threadIdx.x % 32 == 31) sums[threadIdx.x / 32] = through;
  __syncthreads();
  Number before = through - own;
#pragma unroll
  for (u32 w = 0; w + 1 < THREADS / 32 && w < DIGITS / 32; ++w) before += w < threadIdx.x / 32 ? sums[w] : 0;
  return before;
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
#ifdef __CUDA_ARCH__
    // From C++, the compiler tests each bit twice, and these steps are most of a sort's work.
    u32 alike;
    asm volatile(
        "{ .reg .pred is_set; setp.ne.u32 is_set, %1, 0;"
        "  vote.sync.ballot.b32 %0, is_set, -1; @!is_set not.b32 %0, %0; }"
        : "=r"(alike) : "r"(digit & bit));
#else
    const u32 set = __ballot_sync(WHOLE_WARP, digit & bit), alike = digit & bit ? set : ~set;
#endif
    peers &= alike;
  }
  return peers;
}

// Moves the `live` elements of a tile of another column as its keys were moved.
template <u32 THREADS, u32 ITEMS, class T>
HELPER void follow(const T* from, T* to, u32 live, const u32 (&places)[ITEMS], const u32 (&digits)[ITEMS],
                   const u64* base, uint4* stage) {
  const u32 mine = threadIdx.x / 32 * 32 * ITEMS + threadIdx.x % 32;
  T held[ITEMS];
#pragma unroll
  for (u32 k = 0; k < ITEMS; ++k) held[k] = mine + 32 * k < live ? load(from + mine + 32 * k) : T{};
  __syncthreads();
#pragma unroll
  for (u32 k = 0; k < ITEMS; ++k) ((T*)stage)[places[k]] = held[k];
  __syncthreads();
#pragma unroll
  for (u32 k = 0; k < ITEMS; ++k) {
    const u32 place = k * THREADS + threadIdx.x;
    if (place < live) store(to + (base[digits[k]] + place), ((T*)stage)[place]);
  }
}

// The first column holds the keys, and none has elements of more than WIDEST bytes. A tile passes
// through shared memory in its new order, so that the elements of one digit are written together.
template <u32 THREADS, u32 ITEMS, u32 WIDEST, class K, class... Rest>
HELPER void move_elements(u64 len, u32 digit, bool is_wide, Ledger* ledger, Move<typename K::Bits> keys,
                          Move<Rest>... rest) {
  typedef typename K::Bits Bits;
  constexpr u32 WARPS = THREADS / 32, TILE = THREADS * ITEMS, OWNED = (DIGITS + THREADS - 1) / THREADS;
  // For each value of the digit: where its keys go, less their place in the tile.
  __shared__ u64 base[DIGITS];
  __shared__ u16 ranks[WARPS][DIGITS];
  __shared__ uint4 stage[TILE * WIDEST / 16];
  __shared__ u32 ticket;
  const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32, shift = 8 * digit, phase = 2 * digit;
  if (threadIdx.x == 0) ticket = atomicAdd(ledger->tickets + digit, 1ull);
  for (u32 d = lane; d < DIGITS; d += 32) ranks[warp][d] = 0;
  __syncthreads();
  const u32 tile = ticket, mine = warp * 32 * ITEMS + lane;
  const u64 begin = (u64)tile * TILE;
  const u32 live = count_before(begin, len, TILE);
  // The block that starts 4 MiB later then finds its keys in the cache.
  const u64 later = begin + (4 << 20) / (TILE * sizeof(Bits)) * TILE;
  prefetch_run<THREADS>(keys.from + later, count_before(later, len, TILE));

  // What lies past the end has the highest digit and comes last, so it stays past the end.
  Bits held[ITEMS];
  u32 places[ITEMS];
#pragma unroll
  for (u32 k = 0; k < ITEMS; ++k) held[k] = mine + 32 * k < live ? load(keys.from + begin + mine + 32 * k) : K::LAST;
  // The rank of each key among those of its digit in its warp.
#pragma unroll
  for (u32 k = 0; k < ITEMS; ++k) {
    const u32 d = K::digit(held[k], shift), peers = same_digit(d), before = ranks[warp][d];
    const u32 rank = before + __popc(peers & earlier_lanes());
    // One register keeps both.
    places[k] = rank * DIGITS + d;
    __syncwarp();
    if (peers >> lane == 1) ranks[warp][d] = rank + 1;
    __syncwarp();
  }
  __syncthreads();

  // Then in the tile. A thread looks after OWNED values of the digit.
  const u32 first = threadIdx.x * OWNED;
  u32 counts[OWNED] = {}, starts[OWNED], start = 0;
#pragma unroll
  for (u32 j = 0, d = first; j < OWNED && d < DIGITS; ++j, ++d) {
#pragma unroll
    for (u32 w = 0; w < WARPS; ++w) counts[j] += ranks[w][d];
    if (tile > 0) set_entry(ledger, (u64)tile * DIGITS + d, is_wide, counts[j], phase + 1);
    start += counts[j];
  }
  start = sum_before<THREADS>(start);
#pragma unroll
  for (u32 j = 0, d = first; j < OWNED && d < DIGITS; ++j, ++d) {
    starts[j] = start;
#pragma unroll
    for (u32 w = 0; w < WARPS; ++w) {
      const u32 own = ranks[w][d];
      ranks[w][d] = start;
      start += own;
    }
  }
  __syncthreads();
#pragma unroll
  for (u32 k = 0; k < ITEMS; ++k) {
    places[k] = opaque(places[k]);
    places[k] = places[k] / DIGITS + ranks[warp][places[k] % DIGITS];
    ((Bits*)stage)[places[k]] = held[k];
  }

  // And then among all keys.
  u64 lower = 0;
  if (tile == 0) {
    for (u32 j = 0; j < OWNED && first + j < DIGITS; ++j) lower += ledger->totals[digit][first + j];
    lower = sum_before<THREADS>(lower);
  }
#pragma unroll
  for (u32 j = 0, d = first; j < OWNED && d < DIGITS; ++j, ++d) {
    u64 before = lower;
    if (tile == 0) lower += ledger->totals[digit][d];
    before += look_back(ledger, tile, d, phase, is_wide);
    set_entry(ledger, (u64)tile * DIGITS + d, is_wide, before + counts[j], phase + 2);
    base[d] = before - starts[j];
  }
  __syncthreads();

  u32 digits[ITEMS];
#pragma unroll
  for (u32 k = 0; k < ITEMS; ++k) {
    const u32 place = k * THREADS + threadIdx.x;
    const Bits key = ((Bits*)stage)[place];
    digits[k] = K::digit(key, shift);
    if (place < live) store(keys.to + (base[digits[k]] + place), key);
  }
  (follow<THREADS>(rest.from + begin, rest.to, live, places, digits, base, stage), ...);
}
