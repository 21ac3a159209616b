// What the printed scalar code needs. It includes no header.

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

// Every access to global memory passes here, so that an emulator can check its address.
#ifndef TOUCH
#define TOUCH(pointer)
#endif

// Scalars.

HELPER f32 f32_from_bits(u32 bits) { return __uint_as_float(bits); }
HELPER f64 f64_from_bits(u64 bits) { return __longlong_as_double((i64)bits); }
HELPER u32 f32_to_bits(f32 x) { return __float_as_uint(x); }
HELPER u64 f64_to_bits(f64 x) { return (u64)__double_as_longlong(x); }

// The hardware ignores a NaN, and holds -0 to be below 0.
HELPER f32 min_f32(f32 a, f32 b) { return fminf(a, b); }
HELPER f64 min_f64(f64 a, f64 b) { return fmin(a, b); }
HELPER f32 max_f32(f32 a, f32 b) { return fmaxf(a, b); }
HELPER f64 max_f64(f64 a, f64 b) { return fmax(a, b); }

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

// The assembler of CUDA 13.0 forgets that a 16-bit negation wraps: it makes -(-32768) 32768. So the
// optimiser must not see that only half of a result is used, or it would choose 16-bit instructions.
HELPER u16 low_half(u32 x) {
  asm("" : "+r"(x));
  return (u16)x;
}

HELPER u32 count_ones_u32(u32 x) { return __popc(x); }
HELPER u32 count_ones_u64(u64 x) { return __popcll(x); }
HELPER u32 leading_zeros_u32(u32 x) { return __clz((i32)x); }
HELPER u32 leading_zeros_u64(u64 x) { return __clzll((i64)x); }
HELPER u32 reverse_bits_u32(u32 x) { return __brev(x); }
HELPER u64 reverse_bits_u64(u64 x) { return __brevll(x); }
HELPER i64 mul_hi_i64(i64 a, i64 b) { return __mul64hi(a, b); }
HELPER u64 mul_hi_u64(u64 a, u64 b) { return __umul64hi(a, b); }

template <class T, int N> HELPER void copy_lanes(T (&to)[N], const T (&from)[N]) {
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
  // Beside 0.5, the last place of an f32 is that of the subnormals, so the sum rounds to them.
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

// The boundaries of stencils. Nearly every index is in bounds, and then none divides.

HELPER i64 clamp_index(i64 index, i64 extent) {
  const i64 below = index < extent ? index : extent - 1;
  return below < 0 ? 0 : below;
}

static __device__ __noinline__ u64 modulo(i64 index, u64 period) {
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
template <int BYTES> struct Wide;
template <> struct Wide<2> { typedef u16 Type; };
template <> struct Wide<4> { typedef u32 Type; };
template <> struct Wide<8> { typedef uint2 Type; };
template <> struct Wide<16> { typedef uint4 Type; };

template <class T, int N> union Lanes {
  typedef typename Wide<N * sizeof(T)>::Type Whole;
  Whole whole;
  T lanes[N];
};

template <class T, int N> HELPER void load_aligned(T (&lanes)[N], const T* from) {
  const auto* whole = (const typename Lanes<T, N>::Whole*)from;
  TOUCH(whole);
  Lanes<T, N> vector;
  vector.whole = __ldg(whole);
#pragma unroll
  for (int k = 0; k < N; ++k) lanes[k] = vector.lanes[k];
}

template <class T, int N> HELPER void store_aligned(T* to, const T (&lanes)[N]) {
  auto* whole = (typename Lanes<T, N>::Whole*)to;
  TOUCH(whole);
  Lanes<T, N> vector;
#pragma unroll
  for (int k = 0; k < N; ++k) vector.lanes[k] = lanes[k];
  __stwb(whole, vector.whole);
}

template <class T, int N> HELPER void load_vector(T (&lanes)[N], const T* from) {
  if ((u64)from % sizeof(lanes) == 0) return load_aligned(lanes, from);
#pragma unroll
  for (int k = 0; k < N; ++k) lanes[k] = load(from + k);
}

template <class T, int N> HELPER void store_vector(T* to, const T (&lanes)[N]) {
  if ((u64)to % sizeof(lanes) == 0) return store_aligned(to, lanes);
#pragma unroll
  for (int k = 0; k < N; ++k) store(to + k, lanes[k]);
}

// Failures. The first word of a call's record is zero until a check fails, and then holds the number
// of the launch in its high half and that of the check, counted from 1, in its low half.

// Records the first failed check of a call, and returns: a trap would destroy the context.
template <class... Operands> HELPER void fail(u64* record, u64 check, Operands... operands) {
  TOUCH(record);
  if (*(volatile u64*)record != 0) return;
  if (atomicCAS(record, 0ull, check + 1) != 0) return;
  u64* slot = record;
  (store(++slot, (u64)operands), ...);
}

// Whether an earlier launch failed. All threads of a launch get the same answer.
HELPER bool failed_before(const u64* record, u64 first_check) {
  const u64 word = load(record);
  return word != 0 && word >> 32 != first_check >> 32;
}

// Whether a sequential loop should give up. Once this is true, it stays so for the thread.
HELPER bool must_stop(const u64* record, u32* spins) {
  if (++*spins % 1024 != 0 || *(const volatile u64*)record == 0) return false;
  --*spins;
  return true;
}
