// Merge-path partitioning of a segmented reduction, rounded to whole segments.
//
// A binary search finds the first segment of a partition, so that each partition has about the same
// number of segments plus elements. `offset` must be defined first.

HELPER u64 partition_start(const Env* env, const Task* task, u64 partition) {
  u64 low = task->first_row, high = task->end_row;
  if (partition == 0 || partition == task->partitions) return partition == 0 ? low : high;
  const u64 first = low + offset(env, low), last = high + offset(env, high);
  const u64 goal = first + (last - first) / task->partitions * partition;
  while (low < high) {
    const u64 middle = low + (high - low) / 2;
    if (middle + offset(env, middle) < goal) low = middle + 1;
    else high = middle;
  }
  return low;
}
