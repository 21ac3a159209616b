// How threads find their boxes of an index space.

// A launch covers an axis from `begin` to `end`, and its boxes from `from` to `to`.
template <class I> struct Axis { I begin, end, from, to; };

template <class I, int RANK> struct Point { I at[RANK]; };

// The point with this number among those that lie in no box, if there are so many. They form one
// slab for each axis: inside the boxes along the earlier axes, and outside them along this one.
template <class I, int RANK>
HELPER bool frame_point(const Axis<I> (&axes)[RANK], I number, Point<I, RANK>& index) {
  const auto extent = [&](int slab, int k) {
    const I all = axes[k].end - axes[k].begin, inside = axes[k].to - axes[k].from;
    return k < slab ? inside : k == slab ? all - inside : all;
  };
#pragma unroll 1
  for (int slab = 0; slab < RANK; ++slab) {
    I count = 1;
#pragma unroll
    for (int k = 0; k < RANK; ++k) count *= extent(slab, k);
    if (number >= count) {
      number -= count;
      continue;
    }
#pragma unroll
    for (int k = RANK - 1; k >= 0; --k) {
      const I at = (k < slab ? axes[k].from : axes[k].begin) + number % extent(slab, k);
      index.at[k] = k == slab && at >= axes[k].from ? at + (axes[k].to - axes[k].from) : at;
      number /= extent(slab, k);
    }
    return true;
  }
  return false;
}

// Each thread takes a box with these extents, but those of the first blocks a point around them. In
// the same warp, such points would hold up the boxes.
template <u32 THREADS, u32... EXTENTS, class I, int RANK, class Single, class Tile>
HELPER void each_box(const Axis<I> (&axes)[RANK], u32 frame_blocks, Single point, Tile tile) {
  Point<I, RANK> index;
  if (blockIdx.x < frame_blocks) {
    if (frame_point(axes, (I)blockIdx.x * THREADS + threadIdx.x, index)) point(index);
    return;
  }
  const u32 extents[RANK] = {EXTENTS...};
  I number = (I)(blockIdx.x - frame_blocks) * THREADS + threadIdx.x;
#pragma unroll
  for (int k = RANK - 1; k > 0; --k) {
    const I boxes = (axes[k].to - axes[k].from) / extents[k];
    index.at[k] = axes[k].from + number % boxes * extents[k];
    number /= boxes;
  }
  index.at[0] = axes[0].from + number * extents[0];
  if (index.at[0] < axes[0].to) tile(index);
}

// An axis of a box has LOG bits. They start at READ in the number of a point in the order of
// reading, and at WRITE in the order of writing.
template <u32 LOG_, u32 READ_, u32 WRITE_> struct Bits {
  static constexpr u32 LOG = LOG_, READ = READ_, WRITE = WRITE_;
};

// A block fetches the items of a box in one order, and finishes them in the other. In shared memory,
// a gap of a word or more follows each 2^PADDED of them.
template <u32 THREADS, u32 PADDED, class... Fields, class I, int RANK, class Fetch, class Finish>
HELPER void turn_box(const Axis<I> (&axes)[RANK], Fetch fetch, Finish finish) {
  constexpr u32 POINTS = 1u << (Fields::LOG + ...), ROUNDS = POINTS / THREADS;
  const u32 logs[RANK] = {Fields::LOG...}, reads[RANK] = {Fields::READ...}, writes[RANK] = {Fields::WRITE...};
  typedef decltype(fetch(Point<I, RANK>{})) Item;
  constexpr u32 GAP = sizeof(Item) < 4 ? 4 / sizeof(Item) : 1;
  __shared__ Item staged[POINTS + (POINTS >> PADDED) * GAP];

  Point<I, RANK> corner;
  u32 block = blockIdx.x, room[RANK];
  bool is_whole = true;
#pragma unroll
  for (int k = RANK - 1; k >= 0; --k) {
    const u32 blocks = (axes[k].end - axes[k].begin + (1u << logs[k]) - 1) >> logs[k];
    corner.at[k] = axes[k].begin + ((I)(k == 0 ? block : block % blocks) << logs[k]);
    block /= blocks;
    room[k] = axes[k].end - corner.at[k] < 1u << logs[k] ? axes[k].end - corner.at[k] : 1u << logs[k];
    is_whole &= room[k] == 1u << logs[k];
  }

  // The bits of the thread and of the round do not overlap, so all that follows from them adds up,
  // and the part of the round is a constant.
  const auto field = [&](const u32 (&starts)[RANK], int k, u32 number) {
    return number >> starts[k] & ((1u << logs[k]) - 1);
  };
  const auto slot = [&](const u32 (&starts)[RANK], u32 number) {
    u32 place = 0;
#pragma unroll
    for (int k = 0; k < RANK; ++k) place += field(starts, k, number) << writes[k];
    return place + (place >> PADDED) * GAP;
  };
  const auto locate = [&](const u32 (&starts)[RANK], u32 r, Point<I, RANK>& index) {
    bool exists = true;
#pragma unroll
    for (int k = 0; k < RANK; ++k) {
      const u32 own = field(starts, k, threadIdx.x), further = field(starts, k, r * THREADS);
      index.at[k] = corner.at[k] + own + further;
      exists &= (i32)further < (i32)(room[k] - own);
    }
    return exists;
  };
  const auto turn = [&](bool is_sure) {
    Item items[ROUNDS] = {};
    Point<I, RANK> index;
#pragma unroll
    for (u32 r = 0; r < ROUNDS; ++r) {
      if (locate(reads, r, index) || is_sure) items[r] = fetch(index);
    }
#pragma unroll
    for (u32 r = 0; r < ROUNDS; ++r) staged[slot(reads, threadIdx.x) + slot(reads, r * THREADS)] = items[r];
    __syncthreads();
#pragma unroll
    for (u32 r = 0; r < ROUNDS; ++r) {
      const Item item = staged[slot(writes, threadIdx.x) + slot(writes, r * THREADS)];
      if (locate(writes, r, index) || is_sure) finish(index, item);
    }
  };
  if (is_whole) turn(true);
  else turn(false);
}
