// Hands the fold of a row so far from each of its blocks to the next, when threads share the row.
// Tasks start in order, so the one that is awaited is running.

int sched_yield(void);

typedef struct {
  // How many blocks the total covers.
  u64 blocks;
  Part total;
  // The pile of their totals.
  Part runs[64];
} ALIGNED Link;

// Gives false if the turn will never come.
HELPER bool await_turn(const Task* task, const Link* link) {
  for (u32 spins = 0; __atomic_load_n(&link->blocks, __ATOMIC_ACQUIRE) != task->slot; ++spins) {
    if (is_overtaken(task)) return false;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
#ifndef _WIN32
    if (spins >= 256) sched_yield();
#endif
  }
  return true;
}

HELPER void pass_turn(const Task* task, Link* link, Part total) {
  link->total = total;
  __atomic_store_n(&link->blocks, task->slot + 1, __ATOMIC_RELEASE);
}
