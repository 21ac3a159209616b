// Scatter with a combining operator: atomic updates, privatised histograms and warp aggregation.
//
// The usual histogram needs a hardware atomic and an identity. Here the operator may be anything,
// so an update falls back on compare-and-swap or on a lock, and each bin records whether it is in
// use. `scatter_privatised` gives each thread its own bins. `scatter_warp_cached` is for targets
// too large to privatise, and adds a software cache to warp aggregation. The histogram that is
// privatised for each block is printed by the skeleton.

// A grid-stride loop that calls `consume` with the items of each tile from `begin` to `end`. It
// pads the end with inactive items, so that the lanes of a warp always call `consume` together.
template <u32 THREADS, u32 WIDTH, class I, class Tile, class Point, class Consume>
HELPER void each_item(I begin, I end, Tile tile, Point point, Consume consume) {
  const I stride = (I)gridDim.x * (THREADS * WIDTH);
#pragma unroll 1
  for (I base = begin + (I)blockIdx.x * (THREADS * WIDTH); base < end; base += stride) {
    const I first = base + threadIdx.x * WIDTH;
    decltype(point(first)) items[WIDTH] = {};
    compute_items(first, count_before(first, end, WIDTH), items, tile, point);
    consume(items);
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

// Atomically replaces a value of up to 8 bytes by `next` of it, with a compare-and-swap loop. The
// loop compares bits and not values, so a NaN ends it too. A narrow value is updated through the
// word that holds it, which is in bounds because allocations are padded to whole words.
template <class T, class Next> HELPER void atomic_update(T* at, Next next) {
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

// The atomic addition for global memory flushes subnormals to zero. That can change the sum only if
// the operand is tiny, so such operands use compare-and-swap.
constexpr f32 TINY = 1e-30f;
HELPER void add_global(f32* at, f32 x) {
  if (fabsf(x) < TINY) return atomic_update(at, [&](f32 old) { return old + x; });
  atomicAdd(at, x);
}

// A block gives a private bin to the first key that asks for each of its SLOTS slots. A frequent
// key almost surely comes early, and so spares the target its contention. Returns the key's slot, or
// SLOTS if another key owns that.
template <u32 SLOTS, class I> HELPER u32 claim_slot(I (&owners)[SLOTS], I key) {
  const u32 slot = __umulhi((u32)key * 0x9e3779b1u, SLOTS);
  I owner = *(volatile I*)(owners + slot);
  if (owner == ~(I)0) owner = atomicCAS(owners + slot, owner, key);
  return owner == key || owner == ~(I)0 ? slot : SLOTS;
}

// Adds COUNT items of one `f32` each, from FIRST on. Items for adjacent elements share a vector
// atomic, where the GPU has those, and the others go to `update`.
template <u32 FIRST, u32 COUNT, class Item, class Update>
HELPER void add_items(f32* target, const Item* items, Update update) {
  const Item* const own = items + FIRST;
#if __CUDA_ARCH__ >= 900
  if constexpr (COUNT == 2 || COUNT == 4) {
    f32* const at = target + own[0].key;
    bool is_vector = (u64)at % (4 * COUNT) == 0;
#pragma unroll
    for (u32 k = 0; k < COUNT; ++k) {
      is_vector &= own[k].is_active && own[k].key == own[0].key + k && fabsf(own[k].element.field0) >= TINY;
    }
    if (is_vector && COUNT == 2) {
      asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" ::"l"(at), "f"(own[0].element.field0),
                   "f"(own[1].element.field0) : "memory");
    } else if (is_vector) {
      asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(at), "f"(own[0].element.field0),
                   "f"(own[1].element.field0), "f"(own[2 % COUNT].element.field0),
                   "f"(own[3 % COUNT].element.field0) : "memory");
    }
    if (is_vector) return;
  }
#endif
  if constexpr (COUNT > 1) {
    add_items<FIRST, COUNT / 2>(target, items, update);
    add_items<FIRST + COUNT / 2, COUNT / 2>(target, items, update);
  } else if (own[0].is_active) {
    update(own[0]);
  }
}

// Shared memory has no native 64-bit atomic addition, so this adds the halves and propagates the
// carry.
HELPER void add_shared(u64* at, u64 x) {
  const u32 low = (u32)x, old = atomicAdd((u32*)at, low);
  const u32 high = (u32)(x >> 32) + (old + low < low);
  if (high != 0) atomicAdd((u32*)at + 1, high);
}

// Runs `section` under a spin lock, which is zero when free. The lock is released inside the loop,
// so that its holder never waits to reconverge with a lane that is spinning on it.
template <class Section> HELPER void with_lock(u32* lock, Section section) {
  for (bool is_done = false; !is_done;) {
    if (atomicCAS(touched(lock), 0u, 1u) == 0) {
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

// A value that a lock protects, as the words of the volatile accesses that bypass the caches.
template <class T> union VolatileWords {
  typedef typename Unsigned<sizeof(T)>::Type Word;
  static constexpr u32 COUNT = sizeof(T) / sizeof(Word);
  Word words[COUNT];
  T value;
};

template <class T> HELPER T load_volatile(const T* from) {
  VolatileWords<T> packed;
  const auto* words = (const volatile typename VolatileWords<T>::Word*)touched(from);
  for (u32 k = 0; k < VolatileWords<T>::COUNT; ++k) packed.words[k] = words[k];
  return packed.value;
}

template <class T> HELPER void store_volatile(T* to, T value) {
  VolatileWords<T> packed;
  packed.value = value;
  auto* words = (volatile typename VolatileWords<T>::Word*)touched(to);
  for (u32 k = 0; k < VolatileWords<T>::COUNT; ++k) words[k] = packed.words[k];
}

// Scatters with any operator, by warp aggregation. `commit` updates the target, and is slow under
// contention, so it must see few updates of a frequent key. Lanes with equal keys combine their
// values first. Each warp then accumulates recent keys in a direct-mapped cache of SLOTS entries,
// and commits an entry only on eviction and at the end.
template <u32 THREADS, u32 WIDTH, u32 SLOTS, class V, class I, class Tile, class Point,
          class Combine, class Commit>
HELPER void scatter_warp_cached(I begin, I end, Tile tile, Point point, Combine combine, Commit commit) {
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
      const Item item = select_item(items, k);
      I key = item.is_active ? item.key : NONE;
      V value = item.element;

      // Lanes with equal keys reduce their values in a tree, whose root is the first of those
      // lanes.
      const u32 peers = __match_any_sync(FULL_MASK, key), rank = __popc(peers & lanemask_lt());
      u32 later = item.is_active ? peers & ~lanemask_lt() & ~(1u << lane) : 0;
      for (u32 step = 2; __ballot_sync(FULL_MASK, later != 0) != 0; step *= 2) {
        const V other = shuffle<32>(value, __ffs(later) - 1);
        if (later != 0 && rank % step == 0) value = combine(other, value);
        later &= __ballot_sync(FULL_MASK, rank % step == 0);
      }
      if (rank > 0) key = NONE;

      // The hash depends on the block, so keys that collide in one block do not collide in the
      // others.
      const u32 slot = key == NONE ? SLOTS : (u32)(key + key / SLOTS * blockIdx.x) % SLOTS;
      if ((__match_any_sync(FULL_MASK, slot) & lanemask_lt()) == 0 && key != NONE) {
        const I cached = keys[warp][slot];
        const V old = cached == NONE ? value : values[warp][slot];
        keys[warp][slot] = key;
        values[warp][slot] = cached == key ? combine(value, old) : value;
        key = cached == key ? NONE : cached;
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

// A histogram with few bins and any operator, privatised for each thread. A thread has CAPACITY
// bins in shared memory, so there is no contention until the block reduces each bin and commits it.
template <u32 THREADS, u32 WIDTH, u32 CAPACITY, class V, class I, class Tile, class Point, class Combine,
          class Commit>
HELPER void scatter_privatised(I begin, I end, u32 bins, Tile tile, Point point, Combine combine,
                               Commit commit) {
  constexpr u32 WORDS = Words<V>::COUNT;
  __shared__ u32 cells[CAPACITY][WORDS][THREADS];
  const auto get = [&](u32 bin, u32 thread) {
    Words<V> packed;
#pragma unroll
    for (u32 k = 0; k < WORDS; ++k) packed.words[k] = cells[bin][k][thread];
    return packed.value;
  };
  const auto put = [&](u32 bin, V value) {
    Words<V> packed = {};
    packed.value = value;
#pragma unroll
    for (u32 k = 0; k < WORDS; ++k) cells[bin][k][threadIdx.x] = packed.words[k];
  };

  u32 used = 0;
  typedef decltype(point(begin)) Item;
  each_item<THREADS, WIDTH>(begin, end, tile, point, [&](const Item (&items)[WIDTH]) {
#pragma unroll
    for (const Item& item : items) {
      if (!item.is_active) continue;
      const u32 bin = item.key;
      put(bin, used >> bin & 1 ? combine(item.element, get(bin, threadIdx.x)) : item.element);
      used |= 1u << bin;
    }
  });

  // For each bin, lane 0's cell receives the warp's result, and lane 1's cell the mask of lanes
  // that used the bin.
  const u32 lane = threadIdx.x % 32;
#pragma unroll 1
  for (u32 bin = 0; bin < bins; ++bin) {
    const u32 users = __ballot_sync(FULL_MASK, used >> bin & 1);
    V mine = {};
    if (used >> bin & 1) mine = get(bin, threadIdx.x);
    for (u32 step = 1; step < 32; step *= 2) {
      const V other = shuffle<32>(mine, lane + step);
      const u32 remaining = users >> lane, half = (1u << step) - 1;
      if (lane % (2 * step) == 0 && (remaining >> step & half)) {
        mine = remaining & half ? combine(other, mine) : other;
      }
    }
    if (lane == 0) put(bin, mine);
    if (lane == 1) cells[bin][0][threadIdx.x] = users;
  }
  __syncthreads();
  if (threadIdx.x >= bins) return;
  V accumulator = {};
  bool any = false;
#pragma unroll 1
  for (u32 first = 0; first < THREADS; first += 32) {
    if (cells[threadIdx.x][0][first + 1] == 0) continue;
    accumulator = any ? combine(get(threadIdx.x, first), accumulator) : get(threadIdx.x, first);
    any = true;
  }
  if (any) commit(threadIdx.x, accumulator);
}
