// The steps of a stable radix sort. Before this stand `Columns`, `move`, `expect`, `copy`, `columns_at`
// and `columns_in`, for a key and what goes with it.
//
// The arguments are the side to read, the side to write, the least rank and the shift of the digit,
// and then the columns of each side.

// So few are sorted by insertion.
#define FEW 24

// Sorts what a cache holds, from the lowest digit up, through two sides in the scratch.
HELPER void sort_leaf(Task* task, Columns from, Columns to) {
  const u64 begin = task->begin, count = task->end - begin;
  char* room = task->scratch;
  Columns spare[2];
  for (int k = 0; k < 2; ++k) spare[k] = columns_in(&room, count);
  u64 start = begin;
  const Bounds bounds = survey(from.column0, start, task->end);
  u32 bits = 64 - leading_zeros_u64((Key)(bounds.high - bounds.low));
  if (count <= FEW) {
    for (u64 k = 0; k < count; ++k) {
      u64 place = k;
      for (; place > 0 && rank(spare[0].column0[place - 1]) > rank(from.column0[start + k]); --place) {
        move(spare[0], place, spare[0], place - 1);
      }
      move(spare[0], place, from, start + k);
    }
    from = spare[0], start = 0, bits = 0;
  }
  const u32 widest = least(LEAF_DIGIT_BITS, 64 - leading_zeros_u64(count));
  const u32 rounds = (bits + widest - 1) / widest, width = rounds ? (bits + rounds - 1) / rounds : 0;
  const u32 mask = (1 << width) - 1;
  // Each round counts the digits of the next.
  u32 tables[2][1 << LEAF_DIGIT_BITS];
  __builtin_memset(tables[0], 0, sizeof(u32) << width);
  const Digit lowest = {bounds.low, 0, mask};
  if (rounds > 0) EACH_DIGIT(from.column0, start, start + count, lowest, false, ++tables[0][d])
  for (u32 round = 0; round < rounds; ++round) {
    u32 *const restrict places = tables[round % 2], *const restrict counts = tables[1 - round % 2];
    for (u32 d = 0, sum = 0; d <= mask; ++d) {
      sum += places[d];
      places[d] = sum - places[d];
      counts[d] = 0;
    }
    const Digit one = {bounds.low, round * width, mask}, two = {one.low, one.shift, mask << width | mask};
    // The first round may read where the results belong.
    if (round > 0 && round + 1 == rounds) {
      EACH_DIGIT(from.column0, 0, count, one, false, move(to, begin + places[d]++, from, k))
      return;
    }
    const Columns next = spare[round % 2];
    EACH_DIGIT(from.column0, start, start + count, two, false,
               move(next, places[d & mask]++, from, k); ++counts[d >> width])
    from = next, start = 0;
  }
  copy(to, begin, from, start, count);
}

EXPORT void accel_kernel(const u64* args, Task* task) {
  const Columns from = columns_at(args + 4, args[0]), to = columns_at(args + 4, args[1]);
  const u64 begin = task->begin, end = task->end;
  const Digit digit = {args[2], args[3], DIGITS - 1};
  // Each task of a range has a table: its bounds, then its count of each digit, then where those
  // go.
  u64* const restrict table = (u64*)task->shared + task->slot * DIGITS;
  if (task->phase == WHOLE) {
    sort_leaf(task, from, to);
  } else if (task->phase == SURVEY) {
    const Bounds bounds = survey(from.column0, begin, end);
    table[0] = bounds.low, table[1] = bounds.high;
  } else if (task->phase == PART) {
    __builtin_memset(table, 0, DIGITS * sizeof(u64));
    EACH_DIGIT(from.column0, begin, end, digit, true, ++table[d])
#ifdef EACH_COLUMN
  } else if (digit.shift < 64 && task->scratch) {
    spread_in_lines(task, from, to, table, digit);
#endif
  } else if (digit.shift < 64) {
    // No core follows so many streams by itself.
    EACH_DIGIT(from.column0, begin, end, digit, true, move(to, table[d], from, k); expect(to, table[d]++))
  } else {
    copy(to, begin, from, begin, end - begin);
  }
}
