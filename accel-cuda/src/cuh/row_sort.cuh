// Sorts of rows that each stay with one group of threads: a bitonic network in registers, and a
// selection by sampling, as in the algorithm of Floyd and Rivest.
//
// Both networks start each merge by comparing mirrored positions. All comparisons then ascend, so
// padding stays at the end, and need not exist in memory. Equal elements cannot be told apart, so
// stability does not matter.

// The element that has all its words equal to `word`.
template <class K> HELPER K filled(u32 word) {
  Words<K> packed;
#pragma unroll
  for (u32 k = 0; k < Words<K>::COUNT; ++k) packed.words[k] = word;
  return packed.value;
}

template <class K, class Less> HELPER void order(K& a, K& b, Less less) {
  const K low = less(b, a) ? b : a, high = less(b, a) ? a : b;
  a = low, b = high;
}

// Batcher's odd-even merge sort of one thread's items, which has fewer steps than a bitonic one.
template <u32 ITEMS, class K, class Less> HELPER void sort_items(K (&items)[ITEMS], Less less) {
  constexpr u32 LEVELS = ITEMS >= 16 ? 4 : ITEMS >= 8 ? 3 : ITEMS / 2;
  static_assert(ITEMS == 1 << LEVELS, "a thread holds a power of two of items, up to 16");
#pragma unroll
  for (u32 level = 0; level < LEVELS; ++level) {
#pragma unroll
    for (u32 step = 0; step < LEVELS; ++step) {
#pragma unroll
      for (u32 k = 0; k < ITEMS; ++k) {
        const u32 run = 1 << level, gap = run >> step, within = k % (2 * run);
        const bool is_lower = step == 0 ? within < run : (within & gap) != 0 && within + gap < 2 * run;
        if (is_lower) order(items[k], items[(k + gap) % ITEMS], less);
      }
    }
  }
}

// Sorts a row of up to GROUP * ITEMS elements, and calls `finish` for `count` ranks from `first` on.
// A group of more than a warp is a whole block. `point` is unrolled only if IS_SHORT.
template <u32 THREADS, u32 GROUP, u32 ITEMS, bool IS_SHORT, class K, class Point, class Less, class Finish>
HELPER void sort_row(u32 len, u32 first, u32 count, Point point, Less less, Finish finish) {
  __shared__ K cells[THREADS * ITEMS + THREADS * ITEMS / 32];
  const auto cell = [&](u32 at) -> K& { return cells[at + at / 32]; };
  const auto barrier = [] {
    if constexpr (GROUP > 32) __syncthreads();
    else if constexpr (GROUP > 1) __syncwarp();
  };
  const u32 thread = threadIdx.x % GROUP, base = (threadIdx.x - thread) * ITEMS;

  // Items past the end recompute the last point, so that no load waits for a branch.
  const auto item = [&](u32 k) {
    const u32 at = k * GROUP + thread;
    const K own = point(at < len ? at : len - 1);
    return at < len ? own : filled<K>(~0u);
  };
  K items[ITEMS];
#pragma unroll 1
  for (u32 k = 0; !IS_SHORT && k < ITEMS; ++k) cell(base + k * GROUP + thread) = item(k);
#pragma unroll
  for (u32 k = 0; k < ITEMS; ++k) {
    if constexpr (IS_SHORT) items[k] = item(k);
    else items[k] = cell(base + k * GROUP + thread);
  }
  sort_items(items, less);

  // Compares each item with one of the thread whose number differs by `mask`.
  const auto exchange = [&](u32 mask, bool is_upper, bool is_mirrored) {
    K others[ITEMS];
    if (GROUP <= 32 || mask < 32) {
#pragma unroll
      for (u32 k = 0; k < ITEMS; ++k) others[k] = shuffle<32>(items[is_mirrored ? ITEMS - 1 - k : k], threadIdx.x ^ mask);
    } else {
      barrier();
#pragma unroll
      for (u32 k = 0; k < ITEMS; ++k) cells[k * GROUP + thread] = items[is_mirrored ? ITEMS - 1 - k : k];
      barrier();
#pragma unroll
      for (u32 k = 0; k < ITEMS; ++k) others[k] = cells[k * GROUP + (thread ^ mask)];
    }
#pragma unroll
    for (u32 k = 0; k < ITEMS; ++k) {
      if constexpr (sizeof(K) == 4) {
        order(items[k], others[k], less);
        if (is_upper) items[k] = others[k];
      } else if (less(others[k], items[k]) != is_upper) {
        items[k] = others[k];
      }
    }
  };
#pragma unroll 1
  for (u32 half = 1; half < GROUP; half *= 2) {
    exchange(2 * half - 1, thread & half, true);
#pragma unroll 1
    for (u32 gap = half / 2; gap > 0; gap /= 2) exchange(gap, thread & gap, false);
#pragma unroll
    for (u32 gap = ITEMS / 2; gap > 0; gap /= 2) {
#pragma unroll
      for (u32 k = 0; k < ITEMS; ++k) {
        if ((k & gap) == 0) order(items[k], items[k | gap], less);
      }
    }
  }

  // Adjacent threads must finish adjacent ranks, for their stores to coalesce.
  barrier();
#pragma unroll
  for (u32 k = 0; k < ITEMS; ++k) cell(base + thread * ITEMS + k) = items[k];
  barrier();
#pragma unroll(IS_SHORT ? 4 : 1)
  for (u32 place = thread; place < count; place += GROUP) finish(place, cell(base + first + place));
}

// A block sorts `len` elements in shared memory.
template <u32 THREADS, class K, class Less> HELPER void sort_shared(K* cells, u32 len, Less less) {
  __syncthreads();
#pragma unroll 1
  for (u32 half = 1; half < len; half *= 2) {
#pragma unroll 1
    for (u32 gap = half; gap > 0; gap /= 2) {
#pragma unroll 1
      for (u32 pair = threadIdx.x;; pair += THREADS) {
        const u32 low = 2 * pair - (pair & (gap - 1)), high = low ^ (gap == half ? 2 * half - 1 : gap);
        if (low >= len) break;
        if (high < len) order(cells[low], cells[high], less);
      }
      __syncthreads();
    }
  }
}

HELPER u32 scrambled(u32 x) {
  x *= 0x9e3779b1u;
  return (x ^ x >> 15) * 0x85ebca6bu;
}

// A block selects `count` ranks from `first` on, of a row of distinct elements. `count` is at most
// a quarter of ROOM.
//
// Each round takes two pivots from a sorted sample, and makes a pass over the row. That counts the
// elements below the pivots, and collects those between them, or a sample of those if they would
// not fit. Most rows take one round. A pivot that falls inside the wanted ranks is discarded.
template <u32 THREADS, u32 ROOM, u32 BATCH, class K, class Point, class Less, class Finish>
HELPER void select_row(u32 len, u32 first, u32 count, Point point, Less less, Finish finish) {
  __shared__ K held[ROOM];
  __shared__ u32 tallies[3];
  u32 samples = len / 16 + 16 < ROOM / 4 ? len / 16 + 16 : ROOM / 4;
#pragma unroll 1
  for (u32 k = threadIdx.x; k < samples; k += THREADS) {
    held[k] = point((u32)(((u64)k * len + __umulhi(scrambled(k), len)) / samples));
  }
  // The elements from `low` to `high` have the ranks from `start` to before `end`.
  K low = filled<K>(0), high = filled<K>(~0u);
  u32 start = 0, end = len;
#pragma unroll 1
  for (u32 round = 0;; ++round) {
    sort_shared<THREADS>(held, samples, less);
    if (round > 0 && samples == end - start) break;
    // The number of samples below a rank has a binomial distribution.
    const f32 inside = end - start;
    const auto place = [&](u32 rank, f32 side) {
      const f32 share = (rank - start) / inside, mean = share * samples;
      return (i32)floorf(mean + side * (3 * sqrtf(mean * (1 - share)) + 3));
    };
    const i32 from = place(first, -1), to = place(first + count, 1);
    const bool is_open = to >= (i32)samples;
    const K least = from < 0 ? low : held[from], greatest = is_open ? high : held[to];
    const f32 spanned = (is_open ? (i32)samples : to) - (from < 0 ? -1 : from);
    const f32 expected = inside * (spanned / (samples + 1));
    const u32 chance = expected <= ROOM ? ~0u : (u32)(ROOM / expected * 2147483648.0f);
    __syncthreads();
    if (threadIdx.x < 3) tallies[threadIdx.x] = 0;
    __syncthreads();

    u32 below = 0, between = 0;
#pragma unroll 1
    for (u32 base = threadIdx.x; base < len; base += BATCH * THREADS) {
      K keys[BATCH];
#pragma unroll
      for (u32 k = 0; k < BATCH; ++k) keys[k] = point(base + k * THREADS < len ? base + k * THREADS : base);
#pragma unroll
      for (u32 k = 0; k < BATCH; ++k) {
        const u32 at = base + k * THREADS;
        const bool is_below = less(keys[k], least);
        below += at < len && is_below;
        if (at >= len || is_below || less(greatest, keys[k])) continue;
        ++between;
        if (scrambled(at + round * len) > chance) continue;
        const u32 slot = atomicAdd(tallies + 2, 1u);
        if (slot < ROOM) held[slot] = keys[k];
      }
    }
    if (below > 0) atomicAdd(tallies, below);
    if (between > 0) atomicAdd(tallies + 1, between);
    __syncthreads();
    below = tallies[0], between = tallies[1], samples = tallies[2] < ROOM ? tallies[2] : ROOM;
    const bool holds_first = below <= first, holds_last = first + count <= below + between;
    if (holds_first) low = least, start = below;
    if (holds_last) high = greatest, end = below + between;
    if (!holds_first || !holds_last) samples = 0;
    // A bound can miss only if the elements have changed, as they do when a failed check or a
    // cancellation cuts their loops short.
    if (!holds_first && from < 0) low = filled<K>(0), start = 0;
    if (!holds_last && is_open) high = filled<K>(~0u), end = len;
  }
#pragma unroll 1
  for (u32 place = threadIdx.x; place < count; place += THREADS) finish(place, held[first - start + place]);
}
