// Reads the keys of a sort. Before this stand `Key`, `rank` and the widths of digits.

#define DIGITS (1 << DIGIT_BITS)
// Keys are taken in runs of this many.
#define RUN 256
#define EACH_RUN(begin, end) for (u64 run = begin, stop; stop = least(run + RUN, end), run < end; run = stop)

typedef struct { Key low, high; } Bounds;

HELPER Bounds survey(const Key* keys, u64 begin, u64 end) {
  Bounds bounds = {-1, 0};
  EACH_RUN(begin, end) {
    look_far((u64)(keys + run), sizeof(Key), RUN, 4);
    for (u64 k = run; k < stop; ++k) {
      const Key own = rank(keys[k]);
      bounds.low = own < bounds.low ? own : bounds.low;
      bounds.high = own > bounds.high ? own : bounds.high;
    }
  }
  return bounds;
}

// Which bits of a key's rank, less `low`, make its digit.
typedef struct { Key low; u32 shift, mask; } Digit;

// A loop that waits for no arithmetic on its addresses is far quicker, so vectors do that first.
HELPER void find_digits(u32* restrict digits, const Key* keys, u64 count, Digit digit) {
  for (u64 k = 0; k < count; ++k) digits[k] = (Key)(rank(keys[k]) - digit.low) >> digit.shift & digit.mask;
}

// Runs a statement for each place `k` and the digit `d` of the key there.
#define EACH_DIGIT(keys, begin, end, digit, is_far, ...)                                \
  EACH_RUN(begin, end) {                                                                \
    ALIGNED u32 digits[RUN];                                                            \
    if (is_far) look_far((u64)(keys + run), sizeof(Key), RUN, 4);                       \
    find_digits(digits, keys + run, stop - run, digit);                                 \
    _Pragma("GCC unroll 4") for (u64 k = run; k < stop; ++k) {                          \
      const u64 d = digits[k - run];                                                    \
      __VA_ARGS__;                                                                      \
    }                                                                                   \
  }
