// Gives each block of a row the fold of those before it, when threads share the row.
//
// A block posts the run that it adds to the pile. That takes only the shorter runs before it, so the
// blocks do not queue for one total. Tasks start in order, so one that is awaited is running.

int sched_yield(void);

typedef struct {
  u64 is_posted;
  Part run;
} ALIGNED Post;

typedef struct {
  // The pile that earlier launches have left of the row.
  union { Part runs[64]; u8 carried[CARRIED_BYTES]; };
  // One for each task.
  Post posts[];
} Chain;

_Static_assert(sizeof(Chain) == CARRIED_BYTES, "all of the pile is carried, and no post");

// How many blocks before block `count` its pile's run at `level` ends.
HELPER u64 distance(u64 count, u64 level) { return count % (1ull << level) + 1; }

// Fetches a run of this task's pile, if this launch makes it. Gives false if it will never come.
HELPER bool await_run(const Task* task, Part* runs, u64 level) {
  const u64 back = distance(task->slot, level);
  if (back > task->number) return true;
  const Post* const post = ((Chain*)task->shared)->posts + (task->number - back);
  for (u32 spins = 0; !__atomic_load_n(&post->is_posted, __ATOMIC_ACQUIRE); ++spins) {
    if (is_overtaken(task)) return false;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
#ifndef _WIN32
    if (spins >= 256) sched_yield();
#endif
  }
  runs[level] = post->run;
  return true;
}

#define EACH_LEVEL(count) for (u64 bits = count, level; bits && (level = __builtin_ctzll(bits), true); bits &= bits - 1)

// Posts this task's run, which ends with `own`. Fills `runs` with the pile of the blocks before, and
// `prefix` with their fold. Gives false if one of them has failed.
HELPER bool join_chain(const Env* env, const Task* task, Part own, Part* runs, Part* prefix) {
  Chain* const chain = task->shared;
  const u64 count = task->slot, shorter = count & ~(count + 1);
  // The last task replaces these once all others have posted.
  EACH_LEVEL(count) if (distance(count, level) > task->number) runs[level] = chain->runs[level];
  EACH_LEVEL(shorter) {
    if (!await_run(task, runs, level)) return false;
    own = combine(env, runs[level], own);
  }
  chain->posts[task->number].run = own;
  __atomic_store_n(&chain->posts[task->number].is_posted, 1, __ATOMIC_RELEASE);
  EACH_LEVEL(count - shorter) if (!await_run(task, runs, level)) return false;
  EACH_LEVEL(count) *prefix = bits == count ? runs[level] : combine(env, runs[level], *prefix);
  if (task->number + 1 == task->count) {
    EACH_LEVEL(count - shorter) chain->runs[level] = runs[level];
    chain->runs[__builtin_ctzll(count + 1)] = own;
  }
  return true;
}

// How far the block that this thread will probably take next lies beyond one of `length`, or 0. The
// memory would idle while a block is written out, so the thread asks for that one meanwhile. Among many
// threads the guess often fails, and the others keep the memory busy.
HELPER u64 leap_of(const Task* task, u64 length) {
  const u64 blocks = task->phase == PART ? task->threads : 1;
  return length == BLOCK && blocks <= 4 ? blocks * BLOCK : 0;
}
