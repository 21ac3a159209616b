// The kernel that gives the result of cuBLASLt's ReLU the meaning of `max(x, 0)`.

// Replaces each NaN and each element with a sign by zero. With flags, it does so only if one is
// set.
extern "C" __global__ void accel_clear_nans(
  const unsigned* flags, Count flag_count, Bits infinity, Bits* elements, Count len
) {
  bool is_needed = flag_count == 0;
  for (Count at = threadIdx.x; at < flag_count; at += blockDim.x) is_needed |= flags[at] != 0;
  if (__syncthreads_count(is_needed) == 0) return;
  const auto is_wrong = [=](Bits x) { return x > infinity; };
  search(elements, len, is_wrong, [=](Count start, Count end) {
    for (Count at = start; at < end; at++) {
      if (is_wrong(elements[at])) elements[at] = 0;
    }
  });
}
