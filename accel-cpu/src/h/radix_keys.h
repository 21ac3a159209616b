// Digit extraction for radix sort. `Key`, `ordinal`, `HASHED_BITS` and the digit widths must be
// defined first. `ordinal` maps a key to an unsigned integer that sorts in the same order.

// The bits that are sorted: the ordinal, or a hash of it if HASHED_BITS is not 0.
HELPER Key ordered_bits(Key key) {
  if (HASHED_BITS == 0) return ordinal(key);
  const u32 high = (u64)ordinal(key) >> 32, mixed = ((u32)ordinal(key) ^ (high ^ high >> 15) * 0xc2b2ae35u) * 0x9e3779b1u;
  return (mixed ^ mixed >> 15) * 0x85ebca6bu >> (32 - HASHED_BITS) % 32;
}

#define DIGITS (1 << DIGIT_BITS)
// Keys are taken in runs of this many.
#define RUN 256
#define EACH_RUN(begin, end) for (u64 run = begin, stop; stop = umin(run + RUN, end), run < end; run = stop)

typedef struct { Key low, high; } Bounds;

HELPER Bounds key_bounds(const Key* keys, u64 begin, u64 end) {
  Bounds bounds = {-1, 0};
  EACH_RUN(begin, end) {
    prefetch_far((u64)(keys + run), sizeof(Key), RUN, 4);
    for (u64 k = run; k < stop; ++k) {
      const Key own = ordered_bits(keys[k]);
      bounds.low = own < bounds.low ? own : bounds.low;
      bounds.high = own > bounds.high ? own : bounds.high;
    }
  }
  return bounds;
}

// A key's digit is `(ordered_bits(key) - low) >> shift & mask`.
typedef struct { Key low; u32 shift, mask; } Digit;

// Computes digits in a separate, vectorised loop. The loop that uses them is far faster when its
// addresses do not wait for arithmetic.
HELPER void find_digits(u32* restrict digits, const Key* keys, u64 count, Digit digit) {
  for (u64 k = 0; k < count; ++k) digits[k] = (Key)(ordered_bits(keys[k]) - digit.low) >> digit.shift & digit.mask;
}

// Runs a statement for each index `k`, with `d` as the digit of the key at `k`.
#define EACH_DIGIT(keys, begin, end, digit, should_prefetch, ...)                       \
  EACH_RUN(begin, end) {                                                                \
    ALIGNED u32 digits[RUN];                                                            \
    if (should_prefetch) prefetch_far((u64)(keys + run), sizeof(Key), RUN, 4);          \
    find_digits(digits, keys + run, stop - run, digit);                                 \
    _Pragma("GCC unroll 4") for (u64 k = run; k < stop; ++k) {                          \
      const u64 d = digits[k - run];                                                    \
      __VA_ARGS__;                                                                      \
    }                                                                                   \
  }
