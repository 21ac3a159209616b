// The kernel that searches the arguments of a product for elements that could make a sum a NaN.

// Sets each block's flag to whether it met an element whose magnitude is at least `limit`, or a
// NaN.
extern "C" __global__ void accel_find_huge(
  unsigned* flags, Bits limit,
  const Bits* a, Count a_len, const Bits* b, Count b_len, const Bits* c, Count c_len
) {
  const auto is_huge = [=](Bits x) { return (Bits)(x << 1) >= (Bits)(limit << 1); };
  const auto ignore = [](Count, Count) {};
  const bool any = search(a, a_len, is_huge, ignore) | search(b, b_len, is_huge, ignore)
    | search(c, c_len, is_huge, ignore);
  const unsigned count = __syncthreads_count(any);
  if (threadIdx.x == 0) flags[blockIdx.x] = count;
}
