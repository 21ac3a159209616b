// Vectorised copy, 16 bytes for each thread. A loop on the device uses this kernel instead of a
// driver copy, so that the copy is skipped once the loop has ended.

struct alignas(16) Chunk { u32 words[4]; };

// Every buffer is a whole number of words long.
extern "C" __global__ void accel_copy(
  u32* __restrict__ to, const u32* __restrict__ from, u64 words, u32 threads, const LoopControl* control
) {
  if (is_halted(control)) return;
  const u64 first = 4 * ((u64)blockIdx.x * threads + threadIdx.x);
  if (first + 4 <= words) {
    TOUCH((Chunk*)(to + first));
    TOUCH((const Chunk*)(from + first));
    *(Chunk*)(to + first) = *(const Chunk*)(from + first);
    return;
  }
  for (u64 k = first; k < words; ++k) {
    TOUCH(to + k);
    TOUCH(from + k);
    to[k] = from[k];
  }
}
