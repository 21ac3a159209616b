// The prelude of every kernel: the types, scalar functions, memory accesses and failure reporting
// that the printed scalar code uses.
//
// It includes no header. The emulator compiles the same text for the host, so inline PTX stands
// under `__CUDA_ARCH__` with a portable alternative.

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

#define HELPER __device__ __forceinline__
#define OUTLINED static __device__ __noinline__

// The minimum of resident blocks for each multiprocessor, for launch bounds. A kernel that would
// spill registers under that bound is compiled again with ANY_OCCUPANCY.
#ifdef ANY_OCCUPANCY
#define RESIDENT(blocks) 1
#else
#define RESIDENT(blocks) blocks
#endif

// Every access to global memory passes here, so that an emulator can check its address.
#ifndef TOUCH
#define TOUCH(pointer)
#endif

// Scalars.

HELPER f32 f32_from_bits(u32 bits) { return __uint_as_float(bits); }
HELPER f64 f64_from_bits(u64 bits) { return __longlong_as_double((i64)bits); }
HELPER u32 f32_to_bits(f32 x) { return __float_as_uint(x); }
HELPER u64 f64_to_bits(f64 x) { return (u64)__double_as_longlong(x); }

// These instructions ignore a NaN operand, and order -0 below 0.
HELPER f32 min_f32(f32 a, f32 b) { return fminf(a, b); }
HELPER f64 min_f64(f64 a, f64 b) { return fmin(a, b); }
HELPER f32 max_f32(f32 a, f32 b) { return fmaxf(a, b); }
HELPER f64 max_f64(f64 a, f64 b) { return fmax(a, b); }

// These propagate a NaN, and always return the same canonical NaN.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
HELPER f32 minimum_f32(f32 a, f32 b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
HELPER f32 maximum_f32(f32 a, f32 b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#else
HELPER f32 minimum_f32(f32 a, f32 b) { return a == a && b == b ? fminf(a, b) : f32_from_bits(~0u >> 1); }
HELPER f32 maximum_f32(f32 a, f32 b) { return a == a && b == b ? fmaxf(a, b) : f32_from_bits(~0u >> 1); }
#endif
HELPER f64 minimum_f64(f64 a, f64 b) { return a == a && b == b ? fmin(a, b) : f64_from_bits(~0ull >> 1); }
HELPER f64 maximum_f64(f64 a, f64 b) { return a == a && b == b ? fmax(a, b) : f64_from_bits(~0ull >> 1); }

// These instructions saturate, and give 0 for a NaN.
HELPER i32 f32_to_i32(f32 x) { return __float2int_rz(x); }
HELPER u32 f32_to_u32(f32 x) { return __float2uint_rz(x); }

// Rust's `as` for a type that is narrower than 32 bits, without a branch.
HELPER i32 f32_to_narrow(f32 x, i32 least, i32 greatest) {
  const i32 wide = f32_to_i32(x), below = wide < greatest ? wide : greatest;
  return below > least ? below : least;
}

template <class T> HELPER T power(T base, i32 exponent) {
  T product = 1;
  for (u32 rest = exponent < 0 ? 0u - (u32)exponent : (u32)exponent; rest != 0; rest >>= 1) {
    if (rest & 1) product *= base;
    base *= base;
  }
  return exponent < 0 ? 1 / product : product;
}
HELPER f32 powi_f32(f32 base, i32 exponent) { return power(base, exponent); }
HELPER f64 powi_f64(f64 base, i32 exponent) { return power(base, exponent); }

// An optimisation barrier: returns `x`, but the optimiser cannot see that.
HELPER u32 opaque(u32 x) {
  asm("" : "+r"(x));
  return x;
}

// The assembler of CUDA 13.0 forgets that a 16-bit negation wraps: it makes -(-32768) 32768. So the
// optimiser must not see that only half of a result is used, or it would choose 16-bit instructions.
HELPER u16 low_half(u32 x) { return (u16)opaque(x); }

HELPER u32 count_ones_u32(u32 x) { return __popc(x); }
HELPER u32 count_ones_u64(u64 x) { return __popcll(x); }
HELPER u32 leading_zeros_u32(u32 x) { return __clz((i32)x); }
HELPER u32 leading_zeros_u64(u64 x) { return __clzll((i64)x); }
HELPER u32 reverse_bits_u32(u32 x) { return __brev(x); }
HELPER u64 reverse_bits_u64(u64 x) { return __brevll(x); }
HELPER u32 mul_hi_u32(u32 a, u32 b) { return __umulhi(a, b); }
HELPER i64 mul_hi_i64(i64 a, i64 b) { return __mul64hi(a, b); }
HELPER u64 mul_hi_u64(u64 a, u64 b) { return __umul64hi(a, b); }

template <class T, int N> HELPER void copy_local(T (&to)[N], const T (&from)[N]) {
  for (int k = 0; k < N; ++k) to[k] = from[k];
}

// The storage types. They have no constructors, so unions and shared arrays can hold them.

struct f16 { u16 bits; };
struct bf16 { u16 bits; };
struct alignas(8) c32 { f32 re, im; };
struct alignas(16) c64 { f64 re, im; };

HELPER f16 f16_from_bits(u16 bits) { return {bits}; }
HELPER bf16 bf16_from_bits(u16 bits) { return {bits}; }
HELPER u16 f16_to_bits(f16 x) { return x.bits; }
HELPER u16 bf16_to_bits(bf16 x) { return x.bits; }

HELPER c32 c32_from_parts(f32 re, f32 im) { return {re, im}; }
HELPER c64 c64_from_parts(f64 re, f64 im) { return {re, im}; }
HELPER c32 c32_from_bits(u64 bits) { return {f32_from_bits(bits), f32_from_bits(bits >> 32)}; }
HELPER u64 c32_to_bits(c32 z) { return f32_to_bits(z.re) | (u64)f32_to_bits(z.im) << 32; }

HELPER f32 f16_to_f32(f16 x) {
#ifdef __CUDA_ARCH__
  f32 wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
#else
  const u32 sign = (x.bits & 0x8000u) << 16, rest = (x.bits & 0x7fffu) << 13;
  if (rest >= 0x7c00u << 13) return f32_from_bits(sign | 0x7f800000u | rest);
  // The product moves the exponent's bias, and normalises a subnormal.
  return f32_from_bits(sign | rest) * 0x1p112f;
#endif
}

HELPER f16 f32_to_f16(f32 x) {
#ifdef __CUDA_ARCH__
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return {bits};
#else
  const u32 sign = f32_to_bits(x) >> 16 & 0x8000u, rest = f32_to_bits(x) & 0x7fffffffu;
  if (x != x) return {0x7fff};
  if (fabsf(x) >= 65520.0f) return {(u16)(sign | 0x7c00u)};
  // The last place of an f32 near 0.5 equals the spacing of f16 subnormals, so the sum rounds to
  // one.
  if (fabsf(x) < 0x1p-14f) return {(u16)(sign | f32_to_bits(fabsf(x) + 0.5f))};
  return {(u16)(sign | (rest - (112u << 23) + 0xfffu + (rest >> 13 & 1)) >> 13)};
#endif
}

HELPER f32 bf16_to_f32(bf16 x) { return f32_from_bits((u32)x.bits << 16); }

HELPER bf16 f32_to_bf16(f32 x) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  u16 bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return {bits};
#else
  const u32 bits = f32_to_bits(x);
  return {(u16)(x != x ? 0x7fffu : (bits + 0x7fffu + (bits >> 16 & 1)) >> 16)};
#endif
}

// The boundary conditions of stencils. Nearly every index is in bounds, and that path has no
// division.

HELPER i64 clamp_index(i64 index, i64 extent) {
  const i64 below = index < extent ? index : extent - 1;
  return below < 0 ? 0 : below;
}

// The optimiser would spend a long time on the ranges of nested clamps, and gain nothing.
HELPER i32 clamp_narrow_index(i32 index, i32 extent) {
  const i32 below = index < extent ? index : extent - 1;
  return opaque(below < 0 ? 0 : below);
}

OUTLINED u64 modulo(i64 index, u64 period) {
  return index < 0 ? period - 1 - ~(u64)index % period : (u64)index % period;
}

HELPER i64 wrap_index(i64 index, i64 extent) {
  if ((u64)index < (u64)extent) return index;
  return extent <= 1 ? 0 : modulo(index, extent);
}

HELPER i64 mirror_index(i64 index, i64 extent) {
  if ((u64)index < (u64)extent) return index;
  if (extent <= 1) return 0;
  const u64 period = 2 * (u64)extent - 2, phase = modulo(index, period);
  return phase < (u64)extent ? phase : period - phase;
}

// Memory.

template <class T> HELPER T load(const T* from) {
  TOUCH(from);
  return *from;
}

template <class T> HELPER T load_scalar(const T* from, T value) {
  return from ? load(from) : value;
}

template <class T> HELPER void store(T* to, T value) {
  TOUCH(to);
  *to = value;
}

// The type that moves this many bytes with one instruction.
template <int BYTES> struct VectorType;
template <> struct VectorType<2> { typedef u16 Type; };
template <> struct VectorType<4> { typedef u32 Type; };
template <> struct VectorType<8> { typedef uint2 Type; };
template <> struct VectorType<16> { typedef uint4 Type; };

template <class T, int N> union Vector {
  typedef typename VectorType<N * sizeof(T)>::Type Whole;
  Whole whole;
  T lanes[N];
};

// Only what the kernel never writes may come through the read-only cache.
template <class Whole, class T> HELPER Whole load_whole(const T* from) { return __ldg((const Whole*)from); }
template <class Whole, class T> HELPER Whole load_whole(T* from) { return *(const Whole*)from; }

template <class T, int N, class From> HELPER void load_aligned(T (&lanes)[N], From* from) {
  typedef typename Vector<T, N>::Whole Whole;
  TOUCH((const Whole*)from);
  Vector<T, N> vector;
  vector.whole = load_whole<Whole>(from);
#pragma unroll
  for (int k = 0; k < N; ++k) lanes[k] = vector.lanes[k];
}

template <class T, int N> HELPER void store_aligned(T* to, const T (&lanes)[N]) {
  auto* whole = (typename Vector<T, N>::Whole*)to;
  TOUCH(whole);
  Vector<T, N> vector;
#pragma unroll
  for (int k = 0; k < N; ++k) vector.lanes[k] = lanes[k];
  __stwb(whole, vector.whole);
}

// The lanes of a vector as 32-bit words, with one spare word for shifting.
template <class T, int N> union VectorWords {
  static constexpr int WORDS = (N * sizeof(T) + 3) / 4;
  u32 words[WORDS + 1];
  T lanes[N];
};

// Loads a vector from any address. Elements under 4 bytes are loaded as the aligned words that hold
// them, which is in bounds because allocations are padded to whole words.
template <class T, int N, class From> HELPER void load_vector(T (&lanes)[N], From* from) {
  if constexpr (sizeof(T) < 4 && sizeof(lanes) >= 4) {
    VectorWords<T, N> all = {};
    const u32 skipped = (u64)from % 4;
    const u32* words = (const u32*)((const char*)from - skipped);
#pragma unroll
    for (int k = 0; k < all.WORDS; ++k) all.words[k] = load(words + k);
    all.words[all.WORDS] = load(words + all.WORDS - (skipped == 0));
#pragma unroll
    for (int k = 0; k < all.WORDS; ++k) {
      all.words[k] = __funnelshift_r(all.words[k], all.words[k + 1], 8 * skipped);
    }
#pragma unroll
    for (int k = 0; k < N; ++k) lanes[k] = all.lanes[k];
  } else {
    if ((u64)from % sizeof(lanes) == 0) return load_aligned(lanes, from);
#pragma unroll
    for (int k = 0; k < N; ++k) lanes[k] = load(from + k);
  }
}

// Stores a vector to any address, with as few stores as possible: a store that fills only part of a
// sector costs as much as a whole one.
template <class T, int N> HELPER void store_vector(T* to, const T (&lanes)[N]) {
  if ((u64)to % sizeof(lanes) == 0) return store_aligned(to, lanes);
  if constexpr (sizeof(T) < 4 && sizeof(lanes) >= 8) {
    constexpr int IN_WORD = 4 / sizeof(T);
    VectorWords<T, N> all = {};
#pragma unroll
    for (int k = 0; k < N; ++k) all.lanes[k] = lanes[k];
    // The unaligned head and tail together hold one word's worth of lanes.
    const u32 head = -(u64)to % 4 / sizeof(T);
#pragma unroll
    for (int k = 0; k < IN_WORD; ++k) {
      store(to + (k < head ? k : N - IN_WORD + k), k < head ? lanes[k] : lanes[N - IN_WORD + k]);
    }
#pragma unroll
    for (int k = 0; k + 1 < all.WORDS; ++k) {
      const u32 word = __funnelshift_r(all.words[k], all.words[k + 1], 8 * sizeof(T) * head);
      store((u32*)(to + head) + k, word);
    }
  } else if constexpr (N == 4) {
    const bool is_odd = (u64)to / sizeof(T) % 2;
    const T first[2] = {lanes[0], lanes[1]}, middle[2] = {lanes[1], lanes[2]}, last[2] = {lanes[2], lanes[3]};
    if (is_odd) {
      store(to, lanes[0]);
      store_aligned(to + 1, middle);
      store(to + 3, lanes[3]);
    } else {
      store_aligned(to, first);
      store_aligned(to + 2, last);
    }
  } else {
#pragma unroll
    for (int k = 0; k < N; ++k) store(to + k, lanes[k]);
  }
}

// Failures. The first word of a call's record is zero until a check fails, and then holds the number
// of the launch in its high half and that of the check, counted from 1, in its low half.

struct Failure {
  u64* record;
  // In host memory, and set by any failure. While it is zero, the host need not download the
  // record.
  u64* failure_flag;
  // In host memory, and set once the call is cancelled. Null if the call cannot be cancelled.
  const u64* signal;
};

#ifdef OUTLINES_FAILURES
#define REPORTER OUTLINED
#else
#define REPORTER HELPER
#endif

// Records the first failed check of a call, and returns: a trap would destroy the context.
template <class... Operands> REPORTER void fail(Failure failure, u64 check, Operands... operands) {
  u64* slot = failure.record;
  TOUCH(slot);
  if (*(volatile u64*)slot != 0) return;
  if (atomicCAS(slot, 0ull, check + 1) != 0) return;
  (store(++slot, (u64)operands), ...);
  store(failure.failure_flag, 1ull);
}

// Whether an earlier launch failed. All threads of a launch get the same answer.
HELPER bool failed_before(Failure failure, u64 first_check) {
  const u64 word = load(failure.record);
  return word != 0 && word >> 32 != first_check >> 32;
}

// Whether a sequential loop should give up, after a failed check or a cancellation. Once this is
// true, it stays true for the thread.
HELPER bool must_stop(Failure failure, u32* spins) {
  if (++*spins % 1024 != 0) return false;
  // Reading the signal crosses the bus, so only one block in 64 polls it each time. That block
  // tells the others through the failure record.
  const bool should_poll = failure.signal != nullptr && (*spins / 1024 + blockIdx.x) % 64 == 1;
  if (should_poll && *(const volatile u64*)failure.signal != 0) fail(failure, ~0ull - 1);
  if (*(const volatile u64*)failure.record == 0) return false;
  --*spins;
  return true;
}
