// Single-pass scan with look-back over a fixed tree. It gives each block the prefix of the earlier
// blocks when several threads share a row.
//
// Each block publishes the node that it pushes onto the reduction stack. That node depends only on
// the smaller nodes just before it, so blocks do not queue for one running total, and the order in
// which floats are combined does not depend on timing. Tasks must start in order, so that any task
// that is waited for is already running.

int sched_yield(void);

typedef struct {
  u64 is_published;
  Element node;
} ALIGNED BlockStatus;

typedef struct {
  // The reduction stack that earlier launches left for this row.
  union { Element stack[64]; u8 carried[CARRIED_BYTES]; };
  // One for each task.
  BlockStatus statuses[];
} ScanState;

_Static_assert(sizeof(ScanState) == CARRIED_BYTES, "the whole stack is carried, and no status");

// How many blocks before block `count` the node at `level` of that block's stack was published.
HELPER u64 distance(u64 count, u64 level) { return count % (1ull << level) + 1; }

// Waits for the node at `level` of this task's stack, unless an earlier launch made it. Returns
// false if an earlier task has failed, since the node may never come.
HELPER bool await_node(const Task* task, Element* stack, u64 level) {
  const u64 back = distance(task->partition, level);
  if (back > task->number) return true;
  const BlockStatus* const status = ((ScanState*)task->shared)->statuses + (task->number - back);
  for (u32 spins = 0; !__atomic_load_n(&status->is_published, __ATOMIC_ACQUIRE); ++spins) {
    if (earlier_task_failed(task)) return false;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
#ifndef _WIN32
    if (spins >= 256) sched_yield();
#endif
  }
  stack[level] = status->node;
  return true;
}

#define EACH_LEVEL(count) for (u64 bits = count, level; bits && (level = __builtin_ctzll(bits), true); bits &= bits - 1)

// Publishes this task's node, which ends with the block's aggregate `own`. Fills `stack` with the
// reduction stack of the earlier blocks, and `prefix` with their fold. Returns false if one of
// those blocks has failed.
HELPER bool look_back(const Env* env, const Task* task, Element own, Element* stack, Element* prefix) {
  ScanState* const state = task->shared;
  const u64 count = task->partition, shorter = count & ~(count + 1);
  // Copy the carried nodes first: the last task overwrites them once all others have published.
  EACH_LEVEL(count) if (distance(count, level) > task->number) stack[level] = state->stack[level];
  EACH_LEVEL(shorter) {
    if (!await_node(task, stack, level)) return false;
    own = combine(env, stack[level], own);
  }
  state->statuses[task->number].node = own;
  __atomic_store_n(&state->statuses[task->number].is_published, 1, __ATOMIC_RELEASE);
  EACH_LEVEL(count - shorter) if (!await_node(task, stack, level)) return false;
  EACH_LEVEL(count) *prefix = bits == count ? stack[level] : combine(env, stack[level], *prefix);
  if (task->number + 1 == task->count) {
    EACH_LEVEL(count - shorter) state->stack[level] = stack[level];
    state->stack[__builtin_ctzll(count + 1)] = own;
  }
  return true;
}

// The distance in points from the current block, of `length` points, to the block that this thread
// will probably take next, or 0 for no guess. The thread prefetches that block while it writes this
// one out, when memory would otherwise be idle. With many threads the guess often fails, and the
// other threads keep memory busy anyway.
HELPER u64 next_block_offset(const Task* task, u64 length) {
  const u64 blocks = task->phase == PARTIAL ? task->threads : 1;
  return length == BLOCK && blocks <= 4 ? blocks * BLOCK : 0;
}
