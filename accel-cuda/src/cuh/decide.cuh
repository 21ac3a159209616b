// The driver supplies this when it loads the module.
extern "C" __device__ void cudaGraphSetConditional(u64 condition, u32 value);

// Counts the `rounds` that no other kernel did. The last in a graph's body also sets its condition.
extern "C" __global__ void accel_decide(
  Control* control, i64 rounds, const u8* test, const u64* failure, bool is_last, u64 condition
) {
  if (rounds > 0 && !is_halted(control)) end_rounds(control, rounds, test, failure);
  if (is_last) cudaGraphSetConditional(condition, !is_halted(control));
}
