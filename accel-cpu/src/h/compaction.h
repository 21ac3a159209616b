// Branchless stream compaction, in place.
//
// `compact_N` moves the flagged elements among `count` elements of N bytes to the front, and
// returns how many there are. Each flag must be 0 or 1. Four-byte elements use AVX-512's compress
// instruction, or an AVX2 permutation from a table.

#define COMPACT(T)                                                                       \
  HELPER u64 compact_scalar_##T(T* items, const u8* flags, u64 kept, u64 k, u64 count) { \
    _Pragma("GCC unroll 8") for (; k < count; ++k) {                                     \
      items[kept] = items[k];                                                            \
      kept += flags[k];                                                                  \
    }                                                                                    \
    return kept;                                                                         \
  }

COMPACT(u8)
COMPACT(u16)
COMPACT(u32)
COMPACT(u64)
COMPACT(c64)

#define compact_1(items, flags, count) compact_scalar_u8((u8*)(items), flags, 0, 0, count)
#define compact_2(items, flags, count) compact_scalar_u16((u16*)(items), flags, 0, 0, count)
#define compact_8(items, flags, count) compact_scalar_u64((u64*)(items), flags, 0, 0, count)
#define compact_16(items, flags, count) compact_scalar_c64((c64*)(items), flags, 0, 0, count)

#if defined(__AVX512F__)
typedef i32 Sixteen __attribute__((vector_size(64), aligned(4)));
typedef char Flags __attribute__((vector_size(16), aligned(1)));
#elif defined(__AVX2__)
typedef i32 Eight __attribute__((vector_size(32), aligned(4)));

// For each mask of eight flags, the positions of those that are set, in four bits each.
#define PLACE(mask, k) (((mask) >> k & 1) * (u32)k << 4 * __builtin_popcount((mask) & ((1 << k) - 1)))
#define PLACES(m) (PLACE(m, 1) | PLACE(m, 2) | PLACE(m, 3) | PLACE(m, 4) | PLACE(m, 5) | PLACE(m, 6) | PLACE(m, 7))
#define PLACES_4(m) PLACES(m), PLACES(m + 1), PLACES(m + 2), PLACES(m + 3)
#define PLACES_16(m) PLACES_4(m), PLACES_4(m + 4), PLACES_4(m + 8), PLACES_4(m + 12)
#define PLACES_64(m) PLACES_16(m), PLACES_16(m + 16), PLACES_16(m + 32), PLACES_16(m + 48)
static const u32 places[256] = {PLACES_64(0), PLACES_64(64), PLACES_64(128), PLACES_64(192)};
#endif

HELPER u64 compact_4(void* start, const u8* flags, u64 count) {
  u32* const items = start;
  u64 kept = 0, k = 0;
#if defined(__AVX512F__)
  for (; k + 16 <= count; k += 16) {
    const u16 mask = __builtin_ia32_pmovmskb128(-*(const Flags*)(flags + k));
    const Sixteen all = *(Sixteen*)(items + k);
    *(Sixteen*)(items + kept) = __builtin_ia32_compresssi512_mask(all, all, mask);
    kept += __builtin_popcount(mask);
  }
#elif defined(__AVX2__)
  for (; k + 8 <= count; k += 8) {
    u64 bytes;
    __builtin_memcpy(&bytes, flags + k, 8);
    // The multiplication gathers the low bit of each byte into the highest byte.
    const u32 mask = bytes * 0x0102040810204080ull >> 56;
    const Eight order = ((Eight){0} + (i32)places[mask]) >> (Eight){0, 4, 8, 12, 16, 20, 24, 28};
    *(Eight*)(items + kept) = __builtin_ia32_permvarsi256(*(Eight*)(items + k), order);
    kept += __builtin_popcount(mask);
  }
#endif
  return compact_scalar_u32(items, flags, kept, k, count);
}
