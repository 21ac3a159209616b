// The first row of a slot. Each slot has about the same sum of rows and points.
HELPER u64 share(const Env* env, const Task* task, u64 slot) {
  u64 low = task->first_row, high = task->end_row;
  if (slot == 0 || slot == task->slots) return slot == 0 ? low : high;
  const u64 first = low + offset(env, low), last = high + offset(env, high);
  const u64 goal = first + (last - first) / task->slots * slot;
  while (low < high) {
    const u64 middle = low + (high - low) / 2;
    if (middle + offset(env, middle) < goal) low = middle + 1;
    else high = middle;
  }
  return low;
}
