// Tiled transpose through shared memory, padded against bank conflicts.
//
// A block reads a box in the order in which the input is contiguous, and writes it in the order in
// which the output is, so that both coalesce. Unlike the usual square tile of a matrix, the box has
// any rank and a power of two as each extent, so it serves any permutation of axes. An item holds
// the values of all transposed reads, and the rest of the fused map runs while writing.

// The box has 2^LOG points along an axis. Number its points in the order of reading, and the index
// along this axis is the bit field that starts at READ. In the order of writing, it starts at
// WRITE.
template <u32 LOG_, u32 READ_, u32 WRITE_> struct AxisBits {
  static constexpr u32 LOG = LOG_, READ = READ_, WRITE = WRITE_;
};

// A block reads the items of one box, and finishes them in the order of writing. In shared memory,
// padding of at least a word follows every 2^PADDED items.
template <u32 THREADS, u32 PADDED, class... Fields, class I, int RANK, class ReadItem, class Finish>
HELPER void tiled_transpose(const Axis<I> (&axes)[RANK], ReadItem read_item, Finish finish) {
  constexpr u32 POINTS = 1u << (Fields::LOG + ...), ITERATIONS = POINTS / THREADS;
  const u32 logs[RANK] = {Fields::LOG...}, reads[RANK] = {Fields::READ...}, writes[RANK] = {Fields::WRITE...};
  typedef decltype(read_item(Point<I, RANK>{})) Item;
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

  // In a point's number, the bits of the thread and of the iteration do not overlap. So indices and
  // slots are sums of a term for each, and the iteration's term is a compile-time constant.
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
      const u32 thread_offset = field(starts, k, threadIdx.x);
      const u32 iteration_offset = field(starts, k, r * THREADS);
      index.at[k] = corner.at[k] + thread_offset + iteration_offset;
      exists &= (i32)iteration_offset < (i32)(room[k] - thread_offset);
    }
    return exists;
  };
  const auto transpose = [&](bool is_full) {
    Item items[ITERATIONS] = {};
    Point<I, RANK> index;
#pragma unroll
    for (u32 r = 0; r < ITERATIONS; ++r) {
      if (locate(reads, r, index) || is_full) items[r] = read_item(index);
    }
#pragma unroll
    for (u32 r = 0; r < ITERATIONS; ++r) {
      staged[slot(reads, threadIdx.x) + slot(reads, r * THREADS)] = items[r];
    }
    __syncthreads();
#pragma unroll
    for (u32 r = 0; r < ITERATIONS; ++r) {
      const Item item = staged[slot(writes, threadIdx.x) + slot(writes, r * THREADS)];
      if (locate(writes, r, index) || is_full) finish(index, item);
    }
  };
  if (is_whole) transpose(true);
  else transpose(false);
}
