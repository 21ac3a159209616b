// How threads combine values into places that others may want too.

// Calls `offer` with the items of each tile from `begin` to `end`, and at the end with some that are
// not `wanted`, so that the lanes of a warp always call it together. Blocks take turns.
template <u32 THREADS, u32 WIDTH, class I, class Tile, class Point, class Offer>
HELPER void each_item(I begin, I end, Tile tile, Point point, Offer offer) {
  const I stride = (I)gridDim.x * (THREADS * WIDTH);
#pragma unroll 1
  for (I round = begin + (I)blockIdx.x * (THREADS * WIDTH); round < end; round += stride) {
    const I first = round + threadIdx.x * WIDTH;
    decltype(point(first)) items[WIDTH] = {};
    fetch(first, count_before(first, end, WIDTH), items, tile, point);
    offer(items);
  }
}

template <class T> HELPER T* touched(T* at) {
  TOUCH(at);
  return at;
}

template <int BYTES> struct Unsigned { typedef u64 Type; };
template <> struct Unsigned<1> { typedef u8 Type; };
template <> struct Unsigned<2> { typedef u16 Type; };
template <> struct Unsigned<4> { typedef u32 Type; };

// Replaces a value of up to 8 bytes by `next` of it, atomically. Bits are compared and not values,
// so a NaN ends the loop too. A narrow value shares its word, which allocations are padded to.
template <class T, class Next> HELPER void update(T* at, Next next) {
  typedef typename Unsigned<(sizeof(T) > 4 ? 8 : 4)>::Type Word;
  typedef typename Unsigned<sizeof(T)>::Type Bits;
  const u32 shift = (u64)at % sizeof(Word) * 8;
  Word* word = touched((Word*)((char*)at - shift / 8));
  for (Word seen = *(volatile Word*)word;;) {
    union { Bits bits; T value; } field = {(Bits)(seen >> shift)};
    const Bits old = field.bits;
    field.value = next(field.value);
    if (field.bits == old) return;
    const Word found = atomicCAS(word, seen, seen ^ (Word)(old ^ field.bits) << shift);
    if (found == seen) return;
    seen = found;
  }
}

// The instruction for global memory flushes subnormals. That matters only beside a tiny operand.
HELPER void add_global(f32* at, f32 x) {
  if (fabsf(x) < 1e-30f) return update(at, [&](f32 old) { return old + x; });
  atomicAdd(at, x);
}

// Shared memory has no 64-bit addition of its own.
HELPER void add_shared(u64* at, u64 x) {
  const u32 low = (u32)x, old = atomicAdd((u32*)at, low);
  const u32 high = (u32)(x >> 32) + (old + low < low);
  if (high != 0) atomicAdd((u32*)at + 1, high);
}

// Runs `section` while no other thread holds `lock`, which is zero before and after. The thread that
// gets it lets it go inside the loop, so it never waits for a lane that waits for it.
template <class Section> HELPER void locked(u32* lock, Section section) {
  for (bool is_done = false; !is_done;) {
    if (atomicCAS(lock, 0u, 1u) == 0) {
      __threadfence();
      section();
      __threadfence();
      atomicExch(lock, 0u);
      is_done = true;
    } else {
      __nanosleep(50);
    }
  }
}

// A value under a lock, as the words in which it is read and written past all caches.
template <class T> union Guarded {
  typedef typename Unsigned<sizeof(T)>::Type Word;
  static constexpr u32 COUNT = sizeof(T) / sizeof(Word);
  Word words[COUNT];
  T value;
};

template <class T> HELPER T load_guarded(const T* from) {
  Guarded<T> parcel;
  const auto* words = (const volatile typename Guarded<T>::Word*)touched(from);
  for (u32 k = 0; k < Guarded<T>::COUNT; ++k) parcel.words[k] = words[k];
  return parcel.value;
}

template <class T> HELPER void store_guarded(T* to, T value) {
  Guarded<T> parcel;
  parcel.value = value;
  auto* words = (volatile typename Guarded<T>::Word*)touched(to);
  for (u32 k = 0; k < Guarded<T>::COUNT; ++k) words[k] = parcel.words[k];
}

// Scatters with any operator. `commit` is slow where many threads meet, so little must reach it for
// a popular place: lanes with one key combine their values first, and each warp keeps recent keys
// in a cache of SLOTS entries, which commits only what it evicts.
template <u32 THREADS, u32 WIDTH, u32 SLOTS, class V, class I, class Tile, class Point,
          class Combine, class Commit>
HELPER void scatter_cached(I begin, I end, Tile tile, Point point, Combine combine, Commit commit) {
  constexpr I NONE = ~(I)0;
  __shared__ I keys[THREADS / 32][SLOTS];
  __shared__ V values[THREADS / 32][SLOTS];
  const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  for (u32 slot = lane; slot < SLOTS; slot += 32) keys[warp][slot] = NONE;
  __syncwarp();

  typedef decltype(point(begin)) Item;
  each_item<THREADS, WIDTH>(begin, end, tile, point, [&](const Item (&items)[WIDTH]) {
#pragma unroll 1
    for (u32 k = 0; k < WIDTH; ++k) {
      const Item item = pick(items, k);
      I key = item.wanted ? item.key : NONE;
      V value = item.part;

      // The lanes with one key form a tree, whose root is the first of them.
      const u32 peers = __match_any_sync(WHOLE_WARP, key), rank = __popc(peers & earlier_lanes());
      u32 later = item.wanted ? peers & ~earlier_lanes() & ~(1u << lane) : 0;
      for (u32 step = 2; __ballot_sync(WHOLE_WARP, later != 0) != 0; step *= 2) {
        const V other = from_lane<32>(value, __ffs(later) - 1);
        if (later != 0 && rank % step == 0) value = combine(other, value);
        later &= __ballot_sync(WHOLE_WARP, rank % step == 0);
      }
      if (rank > 0) key = NONE;

      // Keys that fight over a slot in one block do not in the others.
      const u32 slot = key == NONE ? SLOTS : (u32)(key + key / SLOTS * blockIdx.x) % SLOTS;
      if ((__match_any_sync(WHOLE_WARP, slot) & earlier_lanes()) == 0 && key != NONE) {
        const I held = keys[warp][slot];
        const V old = held == NONE ? value : values[warp][slot];
        keys[warp][slot] = key;
        values[warp][slot] = held == key ? combine(value, old) : value;
        key = held == key ? NONE : held;
        value = old;
      }
      __syncwarp();
      if (key != NONE) commit(key, value);
    }
  });

  __syncthreads();
  for (u32 slot = threadIdx.x; slot < SLOTS; slot += THREADS) {
#pragma unroll 1
    for (u32 w = 0; w < THREADS / 32; ++w) {
      const I key = keys[w][slot];
      if (key == NONE) continue;
      if (w + 1 < THREADS / 32 && keys[w + 1][slot] == key) {
        values[w + 1][slot] = combine(values[w][slot], values[w + 1][slot]);
      } else {
        commit(key, values[w][slot]);
      }
    }
  }
}

// Scatters into a few places with any operator. Each thread has ROOM bins of its own, so none waits
// for another until the end, when the block folds each bin and commits it.
template <u32 THREADS, u32 WIDTH, u32 ROOM, class V, class I, class Tile, class Point, class Combine,
          class Commit>
HELPER void scatter_private(I begin, I end, u32 bins, Tile tile, Point point, Combine combine,
                            Commit commit) {
  constexpr u32 WORDS = Words<V>::COUNT;
  __shared__ u32 cells[ROOM][WORDS][THREADS];
  const auto get = [&](u32 bin, u32 thread) {
    Words<V> parcel;
#pragma unroll
    for (u32 k = 0; k < WORDS; ++k) parcel.words[k] = cells[bin][k][thread];
    return parcel.value;
  };
  const auto put = [&](u32 bin, V value) {
    Words<V> parcel = {};
    parcel.value = value;
#pragma unroll
    for (u32 k = 0; k < WORDS; ++k) cells[bin][k][threadIdx.x] = parcel.words[k];
  };

  u32 used = 0;
  typedef decltype(point(begin)) Item;
  each_item<THREADS, WIDTH>(begin, end, tile, point, [&](const Item (&items)[WIDTH]) {
#pragma unroll
    for (const Item& item : items) {
      if (!item.wanted) continue;
      const u32 bin = item.key;
      put(bin, used >> bin & 1 ? combine(item.part, get(bin, threadIdx.x)) : item.part);
      used |= 1u << bin;
    }
  });

  // The first lane of each warp gets its fold, and the second says whether there is one.
  const u32 lane = threadIdx.x % 32;
#pragma unroll 1
  for (u32 bin = 0; bin < bins; ++bin) {
    const u32 users = __ballot_sync(WHOLE_WARP, used >> bin & 1);
    V mine = {};
    if (used >> bin & 1) mine = get(bin, threadIdx.x);
    for (u32 step = 1; step < 32; step *= 2) {
      const V other = from_lane<32>(mine, lane + step);
      const u32 run = users >> lane, half = (1u << step) - 1;
      if (lane % (2 * step) == 0 && (run >> step & half)) mine = run & half ? combine(other, mine) : other;
    }
    if (lane == 0) put(bin, mine);
    if (lane == 1) cells[bin][0][threadIdx.x] = users;
  }
  __syncthreads();
  if (threadIdx.x >= bins) return;
  V total = {};
  bool any = false;
#pragma unroll 1
  for (u32 first = 0; first < THREADS; first += 32) {
    if (cells[threadIdx.x][0][first + 1] == 0) continue;
    total = any ? combine(get(threadIdx.x, first), total) : get(threadIdx.x, first);
    any = true;
  }
  if (any) commit(threadIdx.x, total);
}
