// The prelude of every kernel: the types and helpers that printed scalar code needs, and the
// calling convention. It includes no header.
//
// Conditionals are written as `?:` between values that are already computed, which vectorises.

// When each lane reads a short row, AVX2's shuffles across 128-bit halves cost more than the wider
// vectors gain.
#if defined(IS_STRIDED) && defined(__AVX2__) && !defined(__AVX512F__) && !defined(__clang__)
#pragma GCC target("prefer-vector-width=128")
#endif

typedef _Bool bool;
typedef __INT8_TYPE__ i8;
typedef __UINT8_TYPE__ u8;
typedef __INT16_TYPE__ i16;
typedef __UINT16_TYPE__ u16;
typedef __INT32_TYPE__ i32;
typedef __UINT32_TYPE__ u32;
// Literals and built-in vectors use exactly these types, not `long`.
typedef long long i64;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

#define true 1
#define false 0

_Static_assert(sizeof(void*) == 8, "addresses must have 64 bits");
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the low byte must come first");

#define HELPER static inline __attribute__((always_inline))
#define COLD static __attribute__((noinline, cold))
// GCC would otherwise compile a copy for each set of constant arguments.
#ifdef __clang__
#define OUTLINED static __attribute__((noinline))
#else
#define OUTLINED static __attribute__((noinline, noclone))
#endif
#ifdef _WIN32
#define EXPORT __attribute__((dllexport))
#else
#define EXPORT __attribute__((visibility("default")))
#endif
#define ALIGNED __attribute__((aligned(64)))

// Marks a loop whose iterations are independent.
#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

#ifdef __AVX512F__
#define VECTOR_BYTES 64
#else
#define VECTOR_BYTES 32
#endif

// Shuffles two vectors. Defined only where shuffling eight 32-bit lanes is one instruction.
#if defined(__AVX2__) && (defined(__clang__) || __GNUC__ >= 12)
#define shuffle __builtin_shufflevector
#endif

// Hides from the optimiser where a value came from, at no cost.
#if __GNUC__ >= 12 && !defined(__clang__)
#define fence __builtin_assoc_barrier
#else
#define fence
#endif

HELPER u64 umin(u64 a, u64 b) { return a < b ? a : b; }
HELPER u64 umax(u64 a, u64 b) { return a > b ? a : b; }

// Counts how many of the `count` integers from `first` on compare with `bound` as `first` does,
// whether the comparison is signed or unsigned.
HELPER u64 uniform_prefix(u64 count, u64 first, u64 bound) {
  const u64 before_wrapping = ~first & ~0ull >> 1;
  return first == bound ? 1 : 1 + umin(umin(count - 1, bound - first - 1), before_wrapping);
}

// Tasks. These mirror the Rust types of the same names.

enum Phase { WHOLE, PARTIAL, FINISH, MIN_MAX };

typedef struct {
  u64 phase;
  u64 origin, first_row, end_row;
  u64 begin, end;
  u64 partition, partitions;
  void* shared;
  void* scratch;
  u64 number, count, threads;
  const u64* first_failed;
  const u64* signal;
  u64* log;
  u64 failure[17];
} Task;

// Whether an earlier task has failed, so that this task's results are not needed.
HELPER bool earlier_task_failed(const Task* task) {
  return __atomic_load_n(task->first_failed, __ATOMIC_RELAXED) < task->number;
}

HELPER bool is_cancelled(const Task* task) {
  return task->signal && __atomic_load_n(task->signal, __ATOMIC_RELAXED) != 0;
}

// Polled by sequential loops. A loop that stops early leaves garbage, so it fills the failure
// record with a marker that keeps later checks from being reported.
HELPER bool must_stop(Task* task, u32* spins) {
  if (task->failure[0] == 0 && ++*spins % 1024 == 0 && (earlier_task_failed(task) || is_cancelled(task))) {
    task->failure[0] = ~0ull;
  }
  return task->failure[0] != 0;
}

// Failures. A call would prevent vectorisation, so a kernel that can safely be run again only flags
// that some check failed. A second version, compiled with REPORTS, then finds out which.

#ifdef REPORTS
COLD void report(Task* task, const i64* words, u64 bytes) {
  if (task->failure[0] == 0) __builtin_memcpy(task->failure, words, bytes);
}

#define failing(test) (test)
#define fail(task, ...) report(task, (i64[]){1 + __VA_ARGS__}, sizeof((i64[]){__VA_ARGS__}))
#else
#define failing(test) (failed |= (test), false)
#define fail(...) (failed |= 1)
#endif

// Memory. A column of `bool` has the type `u8`.

#define load(from) (*(from))
#define load_scalar(from, value) (*(from))
#define store(to, value) (*(to) = (value))
#define copy_local(to, from) __builtin_memcpy(to, from, sizeof(to))

// Floats.

#define fabsf __builtin_fabsf
#define fabs __builtin_fabs
#define sqrtf __builtin_sqrtf
#define sqrt __builtin_sqrt
#define floorf __builtin_floorf
#define floor __builtin_floor
#define ceilf __builtin_ceilf
#define ceil __builtin_ceil
#define truncf __builtin_truncf
#define trunc __builtin_trunc
#define rintf __builtin_rintf
#define rint __builtin_rint
#define copysignf __builtin_copysignf
#define copysign __builtin_copysign
#define fmaf __builtin_fmaf
#define fma __builtin_fma
#define fmodf __builtin_fmodf
#define fmod __builtin_fmod

// Just under a half is added, so that the sum never rounds up across an integer.
HELPER f32 roundf_(f32 x) { return truncf(x + copysignf(0x1.fffffep-2f, x)); }
HELPER f64 round_(f64 x) { return trunc(x + copysign(0x1.fffffffffffffp-2, x)); }
#define roundf roundf_
#define round round_

// Minimum and maximum. Equal floats differ at most in the sign of zero, so both orders of the
// comparison are made and their bits are merged. `fence` keeps each select one instruction. If
// either operand is a NaN, the two selects return both operands, and the OR of their bits is some
// NaN. Its payload matters only to a kernel that defines HAS_BITCAST.
#ifndef HAS_BITCAST
#define HAS_BITCAST false
#endif
#define FLOAT(T, Bits)                                                                         \
  HELPER T T##_from_bits(Bits bits) { return (union { Bits bits; T x; }){bits}.x; }            \
  HELPER Bits T##_to_bits(T x) { return (union { T x; Bits bits; }){x}.bits; }                 \
  HELPER T lower_##T(T a, T b) {                                                               \
    const T one = fence(a < b ? a : b), other = fence(b < a ? b : a);                          \
    return T##_from_bits(T##_to_bits(one) | T##_to_bits(other));                               \
  }                                                                                            \
  HELPER T higher_##T(T a, T b, bool keeps_nan) {                                              \
    const Bits one = T##_to_bits(fence(a > b ? a : b));                                        \
    const Bits other = T##_to_bits(fence(b > a ? b : a));                                      \
    return T##_from_bits((one & other) | (keeps_nan ? (one | other) & (Bits)-1 / 2 : 0));      \
  }                                                                                            \
  HELPER T one_nan_##T(T a, T b, T x) {                                                        \
    return HAS_BITCAST && __builtin_isunordered(a, b) ? T##_from_bits((Bits)-1 / 2) : x;       \
  }                                                                                            \
  HELPER T min_##T(T a, T b) { return lower_##T(a == a ? a : b, b == b ? b : a); }             \
  HELPER T max_##T(T a, T b) {                                                                 \
    const T first = a == a ? a : b;                                                            \
    return higher_##T(first, b == b ? b : first, false);                                       \
  }                                                                                            \
  HELPER T minimum_##T(T a, T b) { return one_nan_##T(a, b, lower_##T(a, b)); }                \
  HELPER T maximum_##T(T a, T b) { return one_nan_##T(a, b, higher_##T(a, b, !HAS_BITCAST)); } \
  HELPER T powi_##T(T x, i32 n) {                                                              \
    u32 bits = n < 0 ? -(u32)n : (u32)n;                                                       \
    T power = bits % 2 ? x : 1;                                                                \
    while (bits /= 2) {                                                                        \
      x *= x;                                                                                  \
      power = bits % 2 ? power * x : power;                                                    \
    }                                                                                          \
    return n < 0 ? 1 / power : power;                                                          \
  }

FLOAT(f32, u32)
FLOAT(f64, u64)

// GCC 12 drops a cast of a vector to `f32` and back, even across a fence. This select changes no
// value, but separates the two casts.
HELPER f32 f64_to_f32(f64 x) {
  const f32 narrow = (f32)x;
  return narrow == narrow ? narrow : narrow + narrow;
}

HELPER i32 f32_to_i32(f32 x) {
#if defined(__x86_64__) && !defined(__clang__)
  // The x86 instruction returns the least integer for any value that does not fit, and GCC assumes
  // nothing else.
  const i32 whole = x >= 0x1p31f ? 0x7fffffff : (i32)x;
  return x == x ? whole : 0;
#endif
  const f32 number = x == x ? x : 0;
  const f32 above = number > -0x1p31f ? number : -0x1p31f;
  // The greatest float that fits ends in seven zero bits, which saturation must set.
  return (i32)(above < 0x1.fffffep30f ? above : 0x1.fffffep30f) | (x >= 0x1p31f ? 127 : 0);
}

HELPER u32 f32_to_u32(f32 x) {
  const f32 above = x > 0 ? x : 0;
  return (u32)(above < 0x1.fffffep31f ? above : 0x1.fffffep31f) | (x >= 0x1p32f ? 255 : 0);
}

// Integers.

#define low_half(x) ((u16)(x))
#define count_ones_u32 __builtin_popcount
#define count_ones_u64 __builtin_popcountll

HELPER u32 leading_zeros_u32(u32 x) { return x ? __builtin_clz(x) : 32; }
HELPER u32 leading_zeros_u64(u64 x) { return x ? __builtin_clzll(x) : 64; }
HELPER u32 mul_hi_u32(u32 a, u32 b) { return (u64)a * b >> 32; }
HELPER i64 mul_hi_i64(i64 a, i64 b) { return (__int128)a * b >> 64; }
HELPER u64 mul_hi_u64(u64 a, u64 b) { return (unsigned __int128)a * b >> 64; }

HELPER u32 swap_groups(u32 x, u32 low, u32 width) { return (x & low) << width | (x >> width & low); }

HELPER u32 reverse_bits_u32(u32 x) {
  x = swap_groups(swap_groups(x, 0x55555555, 1), 0x33333333, 2);
  return __builtin_bswap32(swap_groups(x, 0x0f0f0f0f, 4));
}

HELPER u64 reverse_bits_u64(u64 x) { return (u64)reverse_bits_u32(x) << 32 | reverse_bits_u32(x >> 32); }

// The storage-only types. A 16-bit float is held as its bits.

typedef u16 f16;
typedef u16 bf16;
typedef struct { f32 re, im; } c32;
typedef struct { f64 re, im; } c64;

#define f16_from_bits low_half
#define f16_to_bits low_half
#define bf16_from_bits low_half
#define bf16_to_bits low_half
#define c32_from_parts(re, im) ((c32){re, im})
#define c64_from_parts(re, im) ((c64){re, im})

HELPER c32 c32_from_bits(u64 bits) { return (c32){f32_from_bits(bits), f32_from_bits(bits >> 32)}; }
HELPER u64 c32_to_bits(c32 z) { return (u64)f32_to_bits(z.im) << 32 | f32_to_bits(z.re); }

HELPER f32 f16_to_f32(f16 x) {
  const u32 size = x & 0x7fff, moved = size << 13;
  const u32 normal = moved + (size >= 0x7c00 ? 224u << 23 : 112u << 23);
  const u32 tiny = f32_to_bits((f32)(i32)size * 0x1p-24f);
  return f32_from_bits((u32)(x ^ size) << 16 | (size < 0x400 ? tiny : normal));
}

// Adding 2^13 times the power of two at or below `x` rounds the significand to the bits that an
// `f16` keeps.
HELPER f16 f32_to_f16(f32 x) {
  const f32 size = fabsf(x) < 0x1p16f ? fabsf(x) : 0x1p16f;
  const u32 power = f32_to_bits(size > 0x1p-14f ? size : 0x1p-14f) & 0x7f800000;
  const u32 offset = power + (13 << 23);
  const u32 digits = f32_to_bits(size + f32_from_bits(offset)) - offset;
  const u32 bits = (f32_to_bits(x) >> 16 & 0x8000) | (((power >> 13) - (113 << 10)) + digits);
  return x == x ? bits : 0x7fff;
}

HELPER f32 bf16_to_f32(bf16 x) { return f32_from_bits((u32)x << 16); }

HELPER bf16 f32_to_bf16(f32 x) {
  const u32 bits = f32_to_bits(x), is_odd = bits >> 16 & 1;
  return x == x ? (bits + is_odd + 0x7fff) >> 16 : 0x7fff;
}

// The boundaries of stencils.

HELPER i64 clamp_index(i64 index, i64 extent) {
  const i64 last = extent > 0 ? extent - 1 : 0, above = index > 0 ? index : 0;
  return above < last ? above : last;
}

HELPER i64 wrap_index(i64 index, i64 extent) {
  if (__builtin_expect((u64)index < (u64)extent, 1)) return index;
  const i64 rest = extent > 0 ? index % extent : 0;
  return rest < 0 ? rest + extent : rest;
}

HELPER i64 mirror_index(i64 index, i64 extent) {
  if (__builtin_expect((u64)index < (u64)extent, 1)) return index;
  const u64 last = extent - 1, distance = index < 0 ? -(u64)index : (u64)index;
  const u64 turn = extent > 1 ? distance % (2 * last) : 0;
  return extent > 1 && turn > last ? 2 * last - turn : turn;
}
