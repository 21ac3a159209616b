// The driver supplies this when it loads the module.
extern "C" __device__ void cudaGraphSetConditional(u64 condition, u32 value);

// `control` holds the number of the round, the number at which to stop, and whether the test has
// been false. `test` and `failure` may be null. The two conditions may be the same.
extern "C" __global__ void accel_decide(
  i64* control, i64 rounds, const u8* test, const u64* failure, u64 outer, u64 inner
) {
  TOUCH(control + 2);
  const i64 round = control[0] + rounds;
  const bool is_over = test != nullptr && *test == 0;
  const bool goes_on = round < control[1] && !is_over && (failure == nullptr || *failure == 0);
  control[0] = round;
  control[2] = is_over;
  cudaGraphSetConditional(outer, goes_on);
  if (inner != outer) cudaGraphSetConditional(inner, goes_on);
}
