// The primitives by which the threads of a fused loop cooperate: shared memory, a shuffle, and a
// barrier for each level. Two helpers that only such loops use are here too.
//
// The grid barrier is the usual sense-reversing one, on a single word. It departs from that of
// cooperative groups only in taking that word as an argument. All blocks must be resident at once,
// which a cooperative launch guarantees.

#ifndef SHARED_MEMORY
#define SHARED_MEMORY(name, bytes) extern __shared__ __align__(16) u8 name[]
#endif

template <class V> HELPER V shuffle_lane(V mine, u32 lane) { return shuffle<32>(mine, lane); }

template <class T> HELPER void prefetch(const T* from) {
  TOUCH(from);
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(from));
#endif
}

// 0 or 1, in a form that even the assembler cannot trace back to the flag. A grid has one row.
HELPER u32 hidden_flag(bool flag) {
#ifdef __CUDA_ARCH__
  return flag ? gridDim.y : 0;
#else
  return flag;
#endif
}

HELPER void warp_barrier() { __syncwarp(); }

HELPER void block_barrier() { __syncthreads(); }

// The additions of all blocks come to 2^31, so they flip the top bit of `arrivals` and leave the
// other bits zero, ready for the next barrier or the next launch.
HELPER void grid_barrier(u32* arrivals) {
  __syncthreads();
  if (threadIdx.x == 0) {
    const u32 mine = blockIdx.x == 0 ? 0x80000000u - (gridDim.x - 1) : 1;
    u32 before, now;
#ifdef __CUDA_ARCH__
    asm volatile("atom.add.release.gpu.u32 %0, [%1], %2;" : "=r"(before) : "l"(arrivals), "r"(mine) : "memory");
    do {
      asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(now) : "l"(arrivals) : "memory");
    } while ((before ^ now) >> 31 == 0);
#else
    before = atomicAdd(arrivals, mine);
    while (now = load(arrivals), (before ^ now) >> 31 == 0) __nanosleep(0);
#endif
  }
  __syncthreads();
}
