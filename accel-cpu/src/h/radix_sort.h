// Stable hybrid radix sort: parallel MSD partitioning, and an LSD sort of each leaf within the
// cache.
//
// `Columns`, `move`, `prefetch_output`, `copy`, `columns_at` and `columns_in` must be defined
// first, for the key and its payload columns.
//
// The arguments are the buffer set to read, the buffer set to write, the least key as ordered bits,
// the shift of the digit, and then the columns of each buffer set.

// A leaf of at most this many keys is sorted by insertion.
#define MAX_INSERTION_SORT 24

// Sorts a leaf from the lowest digit up, alternating between two buffer sets in the scratch.
HELPER void sort_leaf(Task* task, Columns from, Columns to) {
  const u64 begin = task->begin, count = task->end - begin;
  char* room = task->scratch;
  Columns spare[2];
  for (int k = 0; k < 2; ++k) spare[k] = columns_in(&room, count);
  u64 start = begin;
  const Bounds bounds = key_bounds(from.column0, start, task->end);
  u32 bits = 64 - leading_zeros_u64((Key)(bounds.high - bounds.low));
  if (count <= MAX_INSERTION_SORT) {
    for (u64 k = 0; k < count; ++k) {
      u64 place = k;
      for (; place > 0 && ordered_bits(spare[0].column0[place - 1]) > ordered_bits(from.column0[start + k]); --place) {
        move(spare[0], place, spare[0], place - 1);
      }
      move(spare[0], place, from, start + k);
    }
    from = spare[0], start = 0, bits = 0;
  }
  const u32 widest = umin(LEAF_DIGIT_BITS, 64 - leading_zeros_u64(count));
  const u32 iterations = (bits + widest - 1) / widest, width = iterations ? (bits + iterations - 1) / iterations : 0;
  const u32 mask = (1 << width) - 1;
  // Each iteration builds the histogram of the next digit.
  u32 histograms[2][1 << LEAF_DIGIT_BITS];
  __builtin_memset(histograms[0], 0, sizeof(u32) << width);
  const Digit lowest = {bounds.low, 0, mask};
  if (iterations > 0) EACH_DIGIT(from.column0, start, start + count, lowest, false, ++histograms[0][d])
  for (u32 iteration = 0; iteration < iterations; ++iteration) {
    u32 *const restrict offsets = histograms[iteration % 2], *const restrict counts = histograms[1 - iteration % 2];
    for (u32 d = 0, sum = 0; d <= mask; ++d) {
      sum += offsets[d];
      offsets[d] = sum - offsets[d];
      counts[d] = 0;
    }
    const Digit one = {bounds.low, iteration * width, mask}, two = {one.low, one.shift, mask << width | mask};
    // The last iteration writes the results directly, unless it is also the first, whose source may
    // be the results themselves.
    if (iteration > 0 && iteration + 1 == iterations) {
      EACH_DIGIT(from.column0, 0, count, one, false, move(to, begin + offsets[d]++, from, k))
      return;
    }
    const Columns next = spare[iteration % 2];
    EACH_DIGIT(from.column0, start, start + count, two, false,
               move(next, offsets[d & mask]++, from, k); ++counts[d >> width])
    from = next, start = 0;
  }
  copy(to, begin, from, start, count);
}

EXPORT void accel_kernel(const u64* args, Task* task) {
  const Columns from = columns_at(args + 4, args[0]), to = columns_at(args + 4, args[1]);
  const u64 begin = task->begin, end = task->end;
  const Digit digit = {args[2], args[3], DIGITS - 1};
  // Each task has one table, which holds in successive phases its key bounds, its count of each
  // digit, and the output offset for each digit.
  u64* const restrict histogram = (u64*)task->shared + task->partition * DIGITS;
  if (task->phase == WHOLE) {
    sort_leaf(task, from, to);
  } else if (task->phase == MIN_MAX) {
    const Bounds bounds = key_bounds(from.column0, begin, end);
    histogram[0] = bounds.low, histogram[1] = bounds.high;
  } else if (task->phase == PARTIAL) {
    __builtin_memset(histogram, 0, DIGITS * sizeof(u64));
    EACH_DIGIT(from.column0, begin, end, digit, true, ++histogram[d])
#ifdef EACH_COLUMN
  } else if (digit.shift < 64 && task->scratch) {
    scatter_write_combining(task, from, to, histogram, digit);
#endif
  } else if (digit.shift < 64) {
    // No hardware prefetcher tracks this many output streams.
    EACH_DIGIT(from.column0, begin, end, digit, true, move(to, histogram[d], from, k); prefetch_output(to, histogram[d]++))
  } else {
    copy(to, begin, from, begin, end - begin);
  }
}
