// The kernel that sets the condition of a CUDA graph's while node. It runs on one thread.

// The driver supplies this when it loads the module.
extern "C" __device__ void cudaGraphSetConditional(u64 condition, u32 value);

// Counts the `iterations` that no other kernel has counted. The last launch in a graph's body also
// sets the condition.
extern "C" __global__ void accel_decide(
  LoopControl* control, i64 iterations, const u8* test, const u64* failure, bool is_last, u64 condition
) {
  if (iterations > 0 && !is_halted(control)) end_iterations(control, iterations, test, failure);
  if (is_last) cudaGraphSetConditional(condition, !is_halted(control));
}
