// Register-tiled stencil, with the interior split from the border.
//
// Each thread computes one box of interior points. Its code has no boundary conditions, and reuses
// neighbours in registers. Unlike the usual tiled stencil, it stages no halo in shared memory:
// threads share their neighbours through the caches. The border runs point by point in extra blocks
// of the same launch.

// Finds border point `number`, or returns false if the border has fewer points. The border is one
// slab for each axis: the points that are inside the boxes along all earlier axes, and outside them
// along this axis.
template <class I, int RANK>
HELPER bool border_point(const Axis<I> (&axes)[RANK], I number, Point<I, RANK>& index) {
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

// Each thread of the first `border_blocks` blocks computes one border point, and every other thread
// a box with these EXTENTS. Border points have their own blocks because they would make the warps
// of boxes diverge.
template <u32 THREADS, u32... EXTENTS, class I, int RANK, class Single, class Tile>
HELPER void tiled_stencil(const Axis<I> (&axes)[RANK], u32 border_blocks, Single point, Tile tile) {
  Point<I, RANK> index;
  if (blockIdx.x < border_blocks) {
    if (border_point(axes, (I)blockIdx.x * THREADS + threadIdx.x, index)) point(index);
    return;
  }
  const u32 extents[RANK] = {EXTENTS...};
  I number = (I)(blockIdx.x - border_blocks) * THREADS + threadIdx.x;
#pragma unroll
  for (int k = RANK - 1; k > 0; --k) {
    const I boxes = (axes[k].to - axes[k].from) / extents[k];
    index.at[k] = axes[k].from + number % boxes * extents[k];
    number /= boxes;
  }
  index.at[0] = axes[0].from + number * extents[0];
  if (index.at[0] < axes[0].to) tile(index);
}
