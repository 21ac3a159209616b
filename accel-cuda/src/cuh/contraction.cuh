// A tiled contraction: the usual matrix product with tiles in shared memory and in registers, for
// any operands, element and operator.
//
// A block takes a tile of outputs. For a few steps at a time (a stage), its threads compute the
// operands of both sides into shared memory, and each thread then folds them into its own outputs.
// The next stage is fetched into registers meanwhile. This departs from the usual kernel in three
// ways:
//
// - The operator has no identity, so the first step initialises the accumulators. Past an edge, a
//   thread recomputes the last index and stores nothing.
// - A long float sum is folded in leaves, whose results go to a second set of accumulators.
// - If several blocks share the steps of a tile, they combine in a fixed tree (column_reduce.cuh).

// How one side of a tile is laid out. Each of THREADS threads takes ITEMS indices, which lie
// THREADS apart so that stores coalesce. In shared memory, four items of a thread are adjacent.
template <u32 THREADS_, u32 ITEMS_, bool FOLLOWS_STEPS_> struct Side {
  static constexpr u32 THREADS = THREADS_, ITEMS = ITEMS_, SIZE = THREADS * ITEMS;
  // Whether adjacent threads fetch adjacent steps, and not adjacent indices.
  static constexpr bool FOLLOWS_STEPS = FOLLOWS_STEPS_;

  static HELPER u32 place_of(u32 index) {
    return (index / THREADS / 4 * THREADS + index % THREADS) * 4 + index / THREADS % 4;
  }
  static HELPER u32 index_at(u32 place) {
    return (place / 4 / THREADS * 4 + place % 4) * THREADS + place / 4 % THREADS;
  }
};

// The operands of one side on their way from memory to the threads that use them.
template <class S, u32 BLOCK, u32 DEPTH, class V> struct Panel {
  static constexpr u32 WORDS = Words<V>::COUNT, CELLS = S::SIZE * DEPTH;
  static constexpr u32 FETCHES = (CELLS + BLOCK - 1) / BLOCK;

  // One stage. The padding spreads the steps of an index over the banks.
  union Stage {
    u32 words[WORDS][DEPTH][S::SIZE + 4];
    uint4 vectors[WORDS][DEPTH][S::SIZE / 4 + 1];
  };

  V fetched[FETCHES];

  // Calls `visit` with the number, the index, the place and the step of each fetch of this thread.
  template <class Visit> static HELPER void each_fetch(Visit visit) {
    const u32 thread = threadIdx.x % BLOCK;
    constexpr u32 FAST = S::FOLLOWS_STEPS ? DEPTH : S::SIZE;
#pragma unroll
    for (u32 k = 0; k < FETCHES; ++k) {
      const u32 fast = thread % FAST + k * BLOCK % FAST, slow = thread / FAST + k * BLOCK / FAST;
      if (CELLS < BLOCK && thread >= CELLS) return;
      if constexpr (S::FOLLOWS_STEPS) {
        visit(k, S::index_at(slow), slow, fast);
      } else {
        visit(k, fast, S::place_of(fast), slow);
      }
    }
  }

  // Computes the operands of the indices from `first` on, for the stage that starts at step `at`.
  template <class I, class Operands> HELPER void fetch(I first, I last, I at, I last_step, Operands operands) {
    each_fetch([&](u32 k, u32 index, u32, u32 step) {
      fetched[k] = operands(first + index < last ? first + index : last, at + step < last_step ? at + step : last_step);
    });
  }

  HELPER void put(Stage& stage) const {
    each_fetch([&](u32 k, u32, u32 place, u32 step) {
      Words<V> packed = {};
      packed.value = fetched[k];
#pragma unroll
      for (u32 w = 0; w < WORDS; ++w) stage.words[w][step][place] = packed.words[w];
    });
  }

  // Reads one operand, which starts at this byte of a V, for all the items of a thread.
  template <u32 OFFSET, class T> static HELPER void get(const Stage& stage, u32 step, u32 thread, T (&items)[S::ITEMS]) {
    constexpr u32 SHIFT = OFFSET % 4 * 8;
#pragma unroll
    for (u32 group = 0; group < S::ITEMS / 4; ++group) {
      Words<T> packed[4];
#pragma unroll
      for (u32 w = 0; w < Words<T>::COUNT; ++w) {
        const uint4 vector = stage.vectors[OFFSET / 4 + w][step][group * S::THREADS + thread];
        packed[0].words[w] = vector.x >> SHIFT, packed[1].words[w] = vector.y >> SHIFT;
        packed[2].words[w] = vector.z >> SHIFT, packed[3].words[w] = vector.w >> SHIFT;
      }
#pragma unroll
      for (u32 k = 0; k < 4; ++k) items[4 * group + k] = packed[k].value;
    }
  }
};

// The outputs that a thread holds for one index of the left side.
template <class V, u32 ITEMS> struct Outputs { V items[ITEMS]; };

// A tile with the sides L and R, whose operands are an A and a B. A stage has DEPTH steps.
template <class L, class R, u32 DEPTH, class A, class B> struct ContractionTile {
  static constexpr u32 BLOCK = L::THREADS * R::THREADS;
  typedef Panel<L, BLOCK, DEPTH, A> Lefts;
  typedef Panel<R, BLOCK, DEPTH, B> Rights;

  // The thread's number in each side. Neighbouring lanes share their right operands, which halves
  // the cost of a 16-byte read of shared memory.
  static HELPER u32 y() { return threadIdx.x % BLOCK / (2 * R::THREADS) * 2 + threadIdx.x % 2; }
  static HELPER u32 x() { return threadIdx.x / 2 % R::THREADS; }

  // One step of a stage.
  struct Step {
    const typename Lefts::Stage& lefts;
    const typename Rights::Stage& rights;
    u32 number;

    template <u32 OFFSET, class T> HELPER void left(T (&items)[L::ITEMS]) const {
      Lefts::template get<OFFSET>(lefts, number, y(), items);
    }
    template <u32 OFFSET, class T> HELPER void right(T (&items)[R::ITEMS]) const {
      Rights::template get<OFFSET>(rights, number, x(), items);
    }
  };

  // Folds the steps from `begin` to `end` into `totals`, for the tile that starts at `first` in
  // each side. `core` folds one step into all of a thread's accumulators, and UNROLL steps are
  // unrolled. Unless LEAF is 0, no accumulator takes more steps than that in a row. Without
  // PREFETCHES, a stage is fetched only when it is needed, which takes fewer registers.
  template <u32 UNROLL, u32 LEAF, bool PREFETCHES, class V, class I, class Left, class Right, class Core, class Combine>
  static HELPER void fold(Outputs<V, R::ITEMS> (&totals)[L::ITEMS], const I (&first)[2], const I (&last)[2],
                          I begin, I end, Left left, Right right, Core core, Combine combine) {
    Lefts lefts;
    Rights rights;
    __shared__ typename Lefts::Stage left_stages[2];
    __shared__ typename Rights::Stage right_stages[2];
    V leaves[L::ITEMS * R::ITEMS] = {};
    u32 parity = 0;

    const auto fold_step = [&](u32 step, bool is_first) {
      core(Step{left_stages[parity], right_stages[parity], step}, leaves, is_first);
    };
    const auto add_leaves = [&](bool is_first) {
#pragma unroll
      for (u32 k = 0; k < L::ITEMS * R::ITEMS; ++k) {
        V& total = totals[k / R::ITEMS].items[k % R::ITEMS];
        total = is_first ? leaves[k] : combine(total, leaves[k]);
      }
    };
    const auto fetch = [&](I at) {
      lefts.fetch(first[0], last[0], at, end - 1, left);
      rights.fetch(first[1], last[1], at, end - 1, right);
    };

    if (PREFETCHES) fetch(begin);
    I from = begin;
#pragma unroll 1
    do {
      const I to = LEAF > 0 && end - from > LEAF ? from + LEAF : end;
#pragma unroll 1
      for (I at = from; at < to; at += DEPTH, parity ^= 1) {
        if (!PREFETCHES) fetch(at);
        // One barrier suffices: a stage is overwritten only after the barrier of the next one.
        lefts.put(left_stages[parity]);
        rights.put(right_stages[parity]);
        __syncthreads();
        if (PREFETCHES && end - at > DEPTH) fetch(at + DEPTH);
        const u32 count = count_before(at, end, DEPTH);
        u32 step = 0;
        if constexpr (UNROLL > 1) {
          if (at == from) fold_step(step++, true);
#pragma unroll 1
          for (; step + UNROLL <= count; step += UNROLL) {
#pragma unroll
            for (u32 k = 0; k < UNROLL; ++k) fold_step(step + k, false);
          }
        }
        // A core that is too long to unroll gets no second copy for the first step either.
#pragma unroll 1
        for (; step < count; ++step) fold_step(step, UNROLL == 1 && at + step == from);
      }
      add_leaves(from == begin);
      from = to;
    } while (LEAF > 0 && from < end);
  }

  // Calls `finish` for each output of the thread that lies within the edges. `gather` first gets
  // the number and the outputs of each of the thread's left items, and says whether to finish them.
  // Only the first LEFTS and RIGHTS items belong to this tile, and the compiler drops the work on the
  // rest.
  template <u32 LEFTS, u32 RIGHTS, class V, class I, class Gather, class Finish>
  static HELPER void finish_all(const Outputs<V, R::ITEMS> (&totals)[L::ITEMS], const I (&first)[2],
                                const I (&last)[2], Gather gather, Finish finish) {
#pragma unroll 1
    for (u32 i = 0; i < LEFTS; ++i) {
      Outputs<V, R::ITEMS> outputs = totals[0];
#pragma unroll
      for (u32 k = 1; k < LEFTS; ++k) {
        if (k == i) outputs = totals[k];
      }
      const I left = first[0] + i * L::THREADS + y();
      if (!gather(i, outputs) || left > last[0]) continue;
#pragma unroll
      for (u32 j = 0; j < RIGHTS; ++j) {
        const I right = first[1] + j * R::THREADS + x();
        if (right <= last[1]) finish(left, right, outputs.items[j]);
      }
    }
  }

  // Combines `outputs` with those of the other `blocks` that share the steps of a tile. Each left
  // item has its own `tree`. Returns true in the block that has the result.
  template <u32 FAN_IN, class V, class Combine>
  static HELPER bool gather(Outputs<V, R::ITEMS>& outputs, u64 tree, u32 block, u32 blocks, u32 slots,
                            u32* partials, u32* arrivals, Combine combine) {
    typedef Outputs<V, R::ITEMS> Row;
    const auto combine_each = [&](Row a, const Row& b) {
#pragma unroll
      for (u32 j = 0; j < R::ITEMS; ++j) a.items[j] = combine(a.items[j], b.items[j]);
      return a;
    };
    partials += tree * slots * BLOCK * Words<Row>::COUNT;
    return grid_reduce_strip<BLOCK, 1, FAN_IN>(outputs, block, blocks, partials, arrivals + tree * slots, combine_each);
  }
};
