// Records a value for `dbg!`. `Samples` in accel-runtime describes the log.

COLD void log_words(Task* task, const i64* words, u64 bytes) {
  if (task->log == 0) return;
  u64* slot = task->log + words[0] * 129;
  if (__atomic_load_n(slot, __ATOMIC_RELAXED) > 8) return;
  const u64 number = __atomic_fetch_add(slot, 1, __ATOMIC_RELAXED);
  for (u64 k = 1; number < 8 && k < bytes / 8; ++k) {
    __atomic_store_n(slot + number * 16 + k, words[k], __ATOMIC_RELAXED);
  }
}

#define sample(task, ...) log_words(task, (i64[]){__VA_ARGS__}, sizeof((i64[]){__VA_ARGS__}))
