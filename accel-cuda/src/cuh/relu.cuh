// The search that `find_huge.cuh` and `clear_nans.cuh` share: see `runtime/relu.rs`.
//
// Both see floats as unsigned integers of the type `Bits`, which the text before this defines. Each
// buffer is aligned to 16 bytes.

typedef unsigned long long Count;

struct __align__(16) Vector {
  Bits lanes[16 / sizeof(Bits)];
};

// Whether `test` holds for any of this thread's elements, in a grid-stride loop over a buffer.
// `found` gets the range of each vector or element for which it does.
template <class Test, class Found>
__device__ __forceinline__ bool search(const Bits* elements, Count len, Test test, Found found) {
  constexpr Count WIDTH = 16 / sizeof(Bits);
  const Count first = (Count)blockIdx.x * blockDim.x + threadIdx.x;
  const Count threads = (Count)gridDim.x * blockDim.x;
  bool any = false;
#pragma unroll 4
  for (Count at = first; at < len / WIDTH; at += threads) {
    const Vector vector = ((const Vector*)elements)[at];
    bool holds = false;
    for (Count lane = 0; lane < WIDTH; lane++) holds |= test(vector.lanes[lane]);
    if (holds) found(at * WIDTH, (at + 1) * WIDTH);
    any |= holds;
  }
  const Count last = len / WIDTH * WIDTH + first;
  if (last < len && test(elements[last])) {
    found(last, last + 1);
    any = true;
  }
  return any;
}
