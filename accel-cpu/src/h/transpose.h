// Tiled transpose, in 8x8 blocks of SIMD shuffles where available.
//
// `transpose_T` turns eight columns of a stage into rows. Each row must have room for `count`
// rounded up to a multiple of eight.

#define TRANSPOSE_SCALAR(T)                                                                        \
  HELPER void transpose_##T(T* restrict to, const T* from, u64 pitch, u64 count) {                 \
    for (u64 l = 0; l < count; ++l) {                                                              \
      _Pragma("GCC unroll 8") for (u64 k = 0; k < 8; ++k) to[k * pitch + l] = from[l * pitch + k]; \
    }                                                                                              \
  }

// Each of three steps interleaves pairs of rows: in ones, in twos and in fours.
#define TRANSPOSE_SIMD(T)                                                                          \
  HELPER void transpose_##T(T* restrict to, const T* from, u64 pitch, u64 count) {                 \
    typedef T Row __attribute__((vector_size(8 * sizeof(T)), aligned(sizeof(T))));                 \
    for (u64 l = 0; l < count; l += 8) {                                                           \
      Row ones[8], twos[8];                                                                        \
      _Pragma("GCC unroll 4") for (int k = 0; k < 8; k += 2) {                                     \
        const Row a = *(const Row*)(from + (l + k) * pitch), b = *(const Row*)(from + (l + k + 1) * pitch); \
        ones[k] = shuffle(a, b, 0, 8, 1, 9, 4, 12, 5, 13);                                         \
        ones[k + 1] = shuffle(a, b, 2, 10, 3, 11, 6, 14, 7, 15);                                   \
      }                                                                                            \
      _Pragma("GCC unroll 4") for (int k = 0; k < 4; ++k) {                                        \
        const Row a = ones[k / 2 * 4 + k % 2], b = ones[k / 2 * 4 + k % 2 + 2];                    \
        twos[2 * k] = shuffle(a, b, 0, 1, 8, 9, 4, 5, 12, 13);                                     \
        twos[2 * k + 1] = shuffle(a, b, 2, 3, 10, 11, 6, 7, 14, 15);                               \
      }                                                                                            \
      _Pragma("GCC unroll 4") for (int k = 0; k < 4; ++k) {                                        \
        *(Row*)(to + k * pitch + l) = shuffle(twos[k], twos[k + 4], 0, 1, 2, 3, 8, 9, 10, 11);     \
        *(Row*)(to + (k + 4) * pitch + l) = shuffle(twos[k], twos[k + 4], 4, 5, 6, 7, 12, 13, 14, 15); \
      }                                                                                            \
    }                                                                                              \
  }

#ifdef shuffle
TRANSPOSE_SIMD(u8)
TRANSPOSE_SIMD(u16)
TRANSPOSE_SIMD(u32)
#else
TRANSPOSE_SCALAR(u8)
TRANSPOSE_SCALAR(u16)
TRANSPOSE_SCALAR(u32)
#endif
#if defined(shuffle) && VECTOR_BYTES == 64
TRANSPOSE_SIMD(u64)
#else
TRANSPOSE_SCALAR(u64)
#endif
TRANSPOSE_SCALAR(c64)

// Stride prefetching: fetches the run that is read four runs later, assuming that the distance
// between the last two repeats.
HELPER void prefetch_strided(u64* last, const void* from, u64 bytes) {
  const u64 later = (u64)from + 4 * ((u64)from - *last);
  for (u64 at = 0; at <= bytes; at += 64) __builtin_prefetch((const char*)later + at);
  *last = (u64)from;
}
