// Spreads a range that no cache holds. The elements of each digit wait until they fill a line, which
// is then written past the caches. Before this stands `EACH_COLUMN`.

// The elements of a column that fill a line, and those that lie before `place` in its own.
#define PER_LINE(T) (64 / sizeof(T))
#define BEFORE(T, column, place) ((u64)(to.column + (place)) % 64 / sizeof(T))

#define WAITING(T, column) T column[DIGITS][PER_LINE(T)];
typedef struct {
  EACH_COLUMN(WAITING)
  // The first place of each digit. A line that starts before it is shared with another task.
  u64 starts[DIGITS];
} Lines;

// Writes those that wait and belong before `end`, of which there are `count` or fewer.
#define DRAIN(T, column, end, count) {                                                  \
    const u64 own = least(count, (end) - lines->starts[d]);                             \
    __builtin_memcpy(to.column + (end) - own, lines->column[d] + (count) - own, own * sizeof(T)); \
  }
#define GATHER(T, column) {                                                             \
    const u64 before = BEFORE(T, column, place);                                        \
    lines->column[d][before] = from.column[k];                                          \
    if (__builtin_expect(before + 1 == PER_LINE(T), 0)) {                               \
      if (place - lines->starts[d] < before) DRAIN(T, column, place + 1, PER_LINE(T))   \
      else write_line((char*)(to.column + place - before), (const char*)lines->column[d]); \
    }                                                                                   \
  }
#define REST(T, column) DRAIN(T, column, table[d], BEFORE(T, column, table[d]))

HELPER void spread_in_lines(Task* task, Columns from, Columns to, u64* restrict table, Digit digit) {
  Lines* const restrict lines = task->scratch;
  const u64 end = task->end;
  __builtin_memcpy(lines->starts, table, sizeof lines->starts);
  EACH_DIGIT(from.column0, task->begin, end, digit, true, const u64 place = table[d]++; EACH_COLUMN(GATHER))
  for (u64 d = 0; d < DIGITS; ++d) {
    EACH_COLUMN(REST)
  }
  __builtin_ia32_sfence();
}
