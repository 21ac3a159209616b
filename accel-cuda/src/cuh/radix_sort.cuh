// Onesweep radix sort: a stable least-significant-digit sort with 8-bit digits.
//
// One kernel builds the histograms of all digits. Then one kernel for each digit ranks the keys of
// a tile, finds the tile's offsets by decoupled look-back, and scatters it. This departs from the
// usual Onesweep in these ways:
//
// - No kernel scans the histograms. Tile 0 does that, and the look-back passes the offsets on.
// - The status of a look-back entry is a phase modulo 4, so the entries are cleared once for the
//   whole sort and not for each digit.
// - Entries widen to 64 bits for long inputs, so one launch handles any length.
// - Any number of payload columns move with the keys.
// - Each row of an array is sorted on its own, in the same launches.
// - The kernel of a digit that tells no keys apart ends at once.
// - The histograms and the first pass may compute the elements, instead of loading them.

constexpr u32 RADIX = 256;

// Extracts digits from keys, which are passed as unsigned words. SIGN is the sign bit of a signed
// or float key, and INFINITY_BITS is a float's infinity; otherwise each is 0. NaNs sort last.
// If HASHED is not 0, the digits are instead that many bytes of a hash.
template <class Word, u64 SIGN, u64 INFINITY_BITS, u32 HASHED> struct Key {
  typedef Word Bits;
  static constexpr u32 DIGITS = HASHED != 0 ? HASHED : sizeof(Bits);
  static constexpr bool IS_HASHED = HASHED != 0;
  // Unless keys are hashed, the key whose digits are all the highest. It pads the last tile.
  static constexpr Bits LAST = (Bits)~SIGN;

  static HELPER Bits ordinal(Bits key) {
    // Negating a negative float, and not inverting it, gives -0 the ordinal of 0.
    Bits own = INFINITY_BITS != 0 && (key & SIGN) ? (Bits)(0 - key) : (Bits)(key ^ SIGN);
    if (INFINITY_BITS != 0 && (key & ~SIGN) > INFINITY_BITS) own = ~(Bits)0;
    if constexpr (!IS_HASHED) return own;
    const u32 high = (u64)own >> 32, mixed = ((u32)own ^ (high ^ high >> 15) * 0xc2b2ae35u) * 0x9e3779b1u;
    return (mixed ^ mixed >> 15) * 0x85ebca6bu >> (32 - 8 * HASHED) % 32;
  }

  static HELPER u32 digit(Bits key, u32 shift) { return ordinal(key) >> shift & (RADIX - 1); }

  // A digit in which these bits are the same for all keys need not be sorted. Those of a negative
  // integer are inverted, since the pass for its sign also orders the digits that only repeat it.
  static HELPER Bits telling_bits(Bits key) {
    const bool is_negative = !IS_HASHED && INFINITY_BITS == 0 && (key & SIGN);
    return is_negative ? (Bits)(key ^ LAST ^ SIGN) : ordinal(key);
  }
};

// The bits in which keys differ, and a tile counter for each digit. `STATE_BYTES` on the host must
// match this size.
//
// If a row has several tiles, its histogram for each digit follows in memory. After those of all
// rows come the look-back entries, one for each tile and each value of a digit. An entry is
// a count times 4, plus a phase. The phase goes up by one when the count is the tile's own
// aggregate, and by another when it is the inclusive prefix. So each digit's kernel leaves the
// entries ready for the next.
struct SortState {
  u64 differing, tickets[8], padding[7];
};

template <class K> HELPER u64* histograms_of(SortState* state, u64 row) {
  return (u64*)(state + 1) + row * K::DIGITS * RADIX;
}

HELPER u64 load_status(const u64* entries, u64 at, bool is_wide) {
  const volatile u64* wide = entries + at;
  const volatile u32* narrow = (const u32*)entries + at;
  return is_wide ? *wide : *narrow;
}

HELPER void store_status(u64* entries, u64 at, bool is_wide, u64 count, u32 phase) {
  volatile u64* wide = entries + at;
  volatile u32* narrow = (u32*)entries + at;
  if (is_wide) {
    TOUCH(wide);
    *wide = 4 * count + phase % 4;
  } else {
    TOUCH(narrow);
    *narrow = 4 * (u32)count + phase % 4;
  }
}

// Decoupled look-back. Returns where this tile's first key with this `value` of the digit goes in
// its row, or 0 for tile 0.
HELPER u64 look_back(const u64* entries, u32 tile, u32 value, u32 phase, bool is_wide) {
  constexpr u32 BATCH = 4;
  u64 before = 0;
  while (tile > 0) {
    u64 found[BATCH];
#pragma unroll
    for (u32 k = 0; k < BATCH; ++k) {
      found[k] = load_status(entries, (u64)(tile > k ? tile - 1 - k : 0) * RADIX + value, is_wide);
    }
#pragma unroll
    for (u32 k = 0; k < BATCH; ++k) {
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

template <u32 THREADS> HELPER void clear_state(u64* state, u64 words) {
  for (u64 k = blockIdx.x * THREADS + threadIdx.x; k < words; k += gridDim.x * THREADS) {
    store(state + k, 0ull);
  }
}

// Shared memory for a tile of BYTES, or else for the histograms of a key. A kernel that does either
// job, as a launch says, has no room for both.
template <u32 BYTES, class K> HELPER uint4* tile_or_histograms() {
  constexpr u32 COUNTERS = K::DIGITS * RADIX * sizeof(u32);
  __shared__ uint4 memory[(BYTES > COUNTERS ? BYTES : COUNTERS) / 16];
  return memory;
}

// Builds the histograms of all digits in one pass over the keys, privatised for each block. Each
// row has `blocks` of those. A thread calls `key` with a row and a position BATCH times in a row.
// WIDEST is that of a pass in the same kernel, or 0.
template <u32 THREADS, u32 BATCH, u32 WIDEST, class K, class Read>
HELPER void histogram_digits(u64 len, u32 tiles, u32 blocks, SortState* state, Read key) {
  typedef typename K::Bits Bits;
  u32* const histogram = (u32*)tile_or_histograms<THREADS * BATCH * WIDEST, K>();
  for (u32 k = threadIdx.x; k < K::DIGITS * RADIX; k += THREADS) histogram[k] = 0;
  __syncthreads();
  const u64 stride = BATCH * THREADS, row = blockIdx.x / blocks;
  const Bits model = key(row, 0);
  Bits differing = 0;
  for (u64 first = blockIdx.x % blocks * stride + threadIdx.x; first < len; first += blocks * stride) {
    const u32 left = count_before(first, len, stride);
    Bits loaded[BATCH];
#pragma unroll
    for (u32 k = 0; k < BATCH; ++k) loaded[k] = k * THREADS < left ? key(row, first + k * THREADS) : model;
#pragma unroll
    for (u32 k = 0; k < BATCH; ++k) {
      differing |= K::telling_bits(loaded[k]) ^ K::telling_bits(model);
#pragma unroll
      for (u32 d = 0; d < K::DIGITS; ++d) {
        if (k * THREADS < left) atomicAdd(histogram + d * RADIX + K::digit(loaded[k], 8 * d), 1u);
      }
    }
  }
  differing = warp_reduce<32>(differing, 32, [](Bits a, Bits b) { return (Bits)(a | b); });
  if (threadIdx.x % 32 == 0 && (differing & ~*(volatile u64*)&state->differing) != 0) {
    atomicOr(&state->differing, (u64)differing);
  }
  __syncthreads();
  for (u32 k = threadIdx.x; tiles > 1 && k < K::DIGITS * RADIX; k += THREADS) {
    if (histogram[k] != 0) atomicAdd(histograms_of<K>(state, row) + k, (u64)histogram[k]);
  }
}

// An exclusive prefix sum over the threads of a block.
template <u32 THREADS, class Number> HELPER Number block_exclusive_sum(Number own) {
  __shared__ Number sums[THREADS / 32];
  const Number inclusive = warp_scan<32>(own, 32, [](Number a, Number b) { return a + b; });
  if (threadIdx.x % 32 == 31) sums[threadIdx.x / 32] = inclusive;
  __syncthreads();
  Number before = inclusive - own;
#pragma unroll
  for (u32 w = 0; w + 1 < THREADS / 32 && w < RADIX / 32; ++w) before += w < threadIdx.x / 32 ? sums[w] : 0;
  return before;
}

// Where a tile lies, and how many passes run before and after the current one.
struct TilePass {
  u64 row, first, begin;
  u32 earlier, later;
};

// The three copies of a column. The first pass reads the source, and the passes alternate between
// the other two so that the last writes the result. With no source, another kernel makes the first.
template <class T> struct Copies {
  typedef T Word;
  static constexpr bool IS_COMPUTED = false;
  const T* source;
  T *result, *spare;

  HELPER T* to(u32 later_passes) const { return later_passes % 2 == 0 ? result : spare; }
  HELPER const T* from(const TilePass& pass) const { return pass.earlier == 0 ? source : to(pass.later + 1); }
  HELPER T read(const TilePass& pass, u32 at, u32 ahead) const { return load(from(pass) + pass.begin + at + ahead); }
};

// A column in the first pass, whose elements `compute` gives from a row and a position.
template <class T, class Compute> struct Computed : Copies<T> {
  static constexpr bool IS_COMPUTED = true;
  Compute compute;

  HELPER T read(const TilePass& pass, u32 at, u32 ahead) const { return compute(pass.row, pass.first + at + ahead); }
};

template <class T, class Compute> HELPER Computed<T, Compute> computed(Compute compute, T* result, T* spare) {
  return {{nullptr, result, spare}, compute};
}

// The mask of the lanes in this warp that have the same digit, found by one ballot for each bit.
HELPER u32 match_digit(u32 digit) {
  u32 peers = FULL_MASK;
#pragma unroll
  for (u32 bit = 1; bit < RADIX; bit *= 2) {
#ifdef __CUDA_ARCH__
    // This is PTX because the compiler would test each bit twice, and these steps are most of a
    // sort's work.
    u32 alike;
    asm volatile(
        "{ .reg .pred is_set; setp.ne.u32 is_set, %1, 0;"
        "  vote.sync.ballot.b32 %0, is_set, -1; @!is_set not.b32 %0, %0; }"
        : "=r"(alike) : "r"(digit & bit));
#else
    const u32 set = __ballot_sync(FULL_MASK, digit & bit), alike = digit & bit ? set : ~set;
#endif
    peers &= alike;
  }
  return peers;
}

// Moves the `live` elements of one tile of a payload column to the same positions as their keys.
template <u32 THREADS, u32 ITEMS, class Column>
HELPER void scatter_payload(const Column& column, const TilePass& pass, u32 live, const u32 (&places)[ITEMS],
                            const u32 (&digits)[ITEMS], const u64* base, uint4* stage) {
  typedef typename Column::Word T;
  T* const to = column.to(pass.later);
  const u32 mine = threadIdx.x / 32 * 32 * ITEMS + threadIdx.x % 32;
  T loaded[ITEMS];
#pragma unroll
  for (u32 k = 0; k < ITEMS; ++k) loaded[k] = mine + 32 * k < live ? column.read(pass, mine, 32 * k) : T{};
  __syncthreads();
#pragma unroll
  for (u32 k = 0; k < ITEMS; ++k) ((T*)stage)[places[k]] = loaded[k];
  __syncthreads();
#pragma unroll
  for (u32 k = 0; k < ITEMS; ++k) {
    const u32 place = k * THREADS + threadIdx.x;
    if (place < live) store(to + (base[digits[k]] + place), ((T*)stage)[place]);
  }
}

// Sorts rows of `len` elements in `tiles` tiles by one digit. `keys` is the key column, and no
// column has elements of more than WIDEST bytes. A tile is reordered in shared memory first, so that
// the stores of each digit value coalesce. Computed keys are sorted by the first digit that is needed.
template <u32 THREADS, u32 ITEMS, u32 WIDEST, class K, class Keys, class... Rest>
HELPER void onesweep_digit_pass(u64 rows, u64 len, u32 tiles, u32 digit, bool is_wide, SortState* state,
                                Keys keys, Rest... rest) {
  typedef typename K::Bits Bits;
  constexpr u32 WARPS = THREADS / 32, TILE = THREADS * ITEMS, OWNED = (RADIX + THREADS - 1) / THREADS;
  // For each value of the digit: the output position of its keys minus their position in the sorted
  // tile.
  __shared__ u64 base[RADIX];
  __shared__ u16 ranks[WARPS][RADIX];
  uint4* const stage = tile_or_histograms<TILE * WIDEST, K>();
  __shared__ u32 own_row, own_tile, passes;
  const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  if (threadIdx.x == 0) {
    const u64 differing = load(&state->differing);
    const u32 ticket = atomicAdd(state->tickets + digit, 1ull);
    own_row = rows == 1 ? 0 : ticket / tiles, own_tile = ticket - own_row * tiles;
    // Equal keys still take one pass, which copies them.
    u32 needed = differing == 0;
#pragma unroll
    for (u32 d = 0; d < K::DIGITS; ++d) needed |= (u32)((differing >> 8 * d) % RADIX != 0) << d;
    passes = needed;
  }
  for (u32 d = lane; d < RADIX; d += 32) ranks[warp][d] = 0;
  __syncthreads();
  if constexpr (Keys::IS_COMPUTED) digit = __ffs(passes) - 1;
  if ((passes >> digit & 1) == 0) return;
  const u32 earlier = __popc(passes & ((1 << digit) - 1)), later = __popc(passes >> digit >> 1);
  if (!Keys::IS_COMPUTED && earlier == 0 && keys.source == nullptr) return;
  const u32 tile = own_tile, mine = warp * 32 * ITEMS + lane, phase = 2 * earlier, shift = 8 * digit;
  const u32 live = count_before((u64)tile * TILE, len, TILE);
  const TilePass pass = {own_row, (u64)tile * TILE, own_row * len + (u64)tile * TILE, earlier, later};
  if constexpr (!Keys::IS_COMPUTED) {
    // Prefetch the keys of the tile that starts 4 MiB later.
    const u64 ahead = pass.begin + (4 << 20) / (TILE * sizeof(Bits)) * TILE;
    prefetch_l2<THREADS>(keys.from(pass) + ahead, count_before(ahead, rows * len, TILE));
  }

  // Padding has the highest digit and comes last, so a stable ranking keeps it past the end.
  Bits loaded[ITEMS];
  u32 places[ITEMS];
#pragma unroll
  for (u32 k = 0; k < ITEMS; ++k) {
    loaded[k] = mine + 32 * k < live ? keys.read(pass, mine, 32 * k) : K::LAST;
  }
  // Rank each key among the keys with the same digit in its warp.
#pragma unroll
  for (u32 k = 0; k < ITEMS; ++k) {
    const u32 d = K::IS_HASHED && mine + 32 * k >= live ? RADIX - 1 : K::digit(loaded[k], shift);
    const u32 peers = match_digit(d), before = ranks[warp][d];
    const u32 rank = before + __popc(peers & lanemask_lt());
    // Pack the rank and the digit into one register.
    places[k] = rank * RADIX + d;
    __syncwarp();
    if (peers >> lane == 1) ranks[warp][d] = rank + 1;
    __syncwarp();
  }
  __syncthreads();

  // Rank the keys within the tile. Each thread handles OWNED values of the digit.
  const u32 first = threadIdx.x * OWNED;
  u64* const entries = histograms_of<K>(state, rows) + (u64)own_row * tiles * (is_wide ? RADIX : RADIX / 2);
  u32 counts[OWNED] = {}, starts[OWNED], start = 0;
#pragma unroll
  for (u32 j = 0, d = first; j < OWNED && d < RADIX; ++j, ++d) {
#pragma unroll
    for (u32 w = 0; w < WARPS; ++w) counts[j] += ranks[w][d];
    if (tile > 0) store_status(entries, (u64)tile * RADIX + d, is_wide, counts[j], phase + 1);
    start += counts[j];
  }
  start = block_exclusive_sum<THREADS>(start);
#pragma unroll
  for (u32 j = 0, d = first; j < OWNED && d < RADIX; ++j, ++d) {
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
    places[k] = places[k] / RADIX + ranks[warp][places[k] % RADIX];
    ((Bits*)stage)[places[k]] = loaded[k];
  }

  // Rank the keys within the row.
  const u64* const totals = histograms_of<K>(state, own_row) + digit * RADIX;
  u64 lower = 0;
  if (tile == 0 && tiles > 1) {
    for (u32 j = 0; j < OWNED && first + j < RADIX; ++j) lower += load(totals + first + j);
    lower = block_exclusive_sum<THREADS>(lower);
  }
#pragma unroll
  for (u32 j = 0, d = first; j < OWNED && d < RADIX; ++j, ++d) {
    u64 before = starts[j];
    if (tiles > 1) {
      before = lower + look_back(entries, tile, d, phase, is_wide);
      if (tile == 0) lower += load(totals + d);
      store_status(entries, (u64)tile * RADIX + d, is_wide, before + counts[j], phase + 2);
    }
    base[d] = own_row * len + before - starts[j];
  }
  __syncthreads();

  u32 digits[ITEMS];
#pragma unroll
  for (u32 k = 0; k < ITEMS; ++k) {
    const u32 place = k * THREADS + threadIdx.x;
    const Bits key = ((Bits*)stage)[place];
    digits[k] = K::digit(key, shift);
    if (place < live) store(keys.to(later) + (base[digits[k]] + place), key);
  }
  (scatter_payload<THREADS>(rest, pass, live, places, digits, base, stage), ...);
}
