// Radix partitioning with software write-combining buffers, for ranges that exceed the caches.
//
// Each digit's elements are buffered until they fill a cache line, which is then written with
// non-temporal stores. `EACH_COLUMN` must be defined first.

// The number of elements in a cache line, and the number that precede `place` in its cache line.
#define PER_LINE(T) (64 / sizeof(T))
#define BEFORE(T, column, place) ((u64)(to.column + (place)) % 64 / sizeof(T))

#define LINE_BUFFER(T, column) T column[DIGITS][PER_LINE(T)];
typedef struct {
  EACH_COLUMN(LINE_BUFFER)
  // The first output index of each digit. A cache line that starts earlier is shared with another
  // task.
  u64 starts[DIGITS];
} LineBuffers;

// Writes the buffered elements that belong before `end`, at most `count`, with ordinary stores.
#define FLUSH(T, column, end, count) {                                                            \
    const u64 own = umin(count, (end) - lines->starts[d]);                                        \
    __builtin_memcpy(to.column + (end) - own, lines->column[d] + (count) - own, own * sizeof(T)); \
  }
#define APPEND(T, column) {                                                                       \
    const u64 before = BEFORE(T, column, place);                                                  \
    lines->column[d][before] = from.column[k];                                                    \
    if (__builtin_expect(before + 1 == PER_LINE(T), 0)) {                                         \
      if (place - lines->starts[d] < before) FLUSH(T, column, place + 1, PER_LINE(T))             \
      else stream_cache_line((char*)(to.column + place - before), (const char*)lines->column[d]); \
    }                                                                                             \
  }
#define FLUSH_REST(T, column) FLUSH(T, column, histogram[d], BEFORE(T, column, histogram[d]))

HELPER void scatter_write_combining(Task* task, Columns from, Columns to, u64* restrict histogram, Digit digit) {
  LineBuffers* const restrict lines = task->scratch;
  const u64 end = task->end;
  __builtin_memcpy(lines->starts, histogram, sizeof lines->starts);
  EACH_DIGIT(from.column0, task->begin, end, digit, true, const u64 place = histogram[d]++; EACH_COLUMN(APPEND))
  for (u64 d = 0; d < DIGITS; ++d) {
    EACH_COLUMN(FLUSH_REST)
  }
  __builtin_ia32_sfence();
}
