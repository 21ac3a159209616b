// Host implementations of CUDA's built-in variables and intrinsics. This goes before a kernel's
// text.
//
// The threads of a block are fibers, so an intrinsic that waits for other threads calls back into
// the scheduler in fibers.rs.

#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
// The threads of a block are fibers of one host thread, and blocks run one at a time.
#define __shared__ static thread_local
#define SHARED_MEMORY(name, bytes) unsigned char* const name = emulated::dynamic_shared<bytes>()
#define TOUCH(pointer) emulated::touch((const void*)(pointer), sizeof(*(pointer)))

namespace emulated {
struct Index { unsigned x; };

// Laid out as `Thread` in fibers.rs.
struct Thread {
  Index thread, block, blocks;
  void* fiber;
  void (*barrier)(void* fiber);
  const unsigned* (*exchange)(void* fiber, unsigned mask, unsigned value);
  void (*stall)(void* fiber);
  void (*touch)(void* fiber, const void* address, unsigned long long bytes);
};

static thread_local const Thread* self;

// The block's dynamic shared memory.
static thread_local unsigned long long shared_begin, shared_end;

template <unsigned BYTES> unsigned char* dynamic_shared() {
  alignas(16) static thread_local unsigned char memory[BYTES];
  shared_begin = (unsigned long long)memory;
  shared_end = shared_begin + BYTES;
  return memory;
}

inline void touch(const void* address, unsigned long long bytes) {
  const unsigned long long at = (unsigned long long)address;
  if (shared_begin <= at && at + bytes <= shared_end && at % bytes == 0) return;
  self->touch(self->fiber, address, bytes);
}

// Returns the value of each lane of `mask`. Other fibers run meanwhile and overwrite `self`, so it
// is restored.
inline const unsigned* exchange(unsigned mask, unsigned value) {
  const Thread* me = self;
  const unsigned* values = me->exchange(me->fiber, mask, value);
  self = me;
  return values;
}

// The lanes of `mask` that offer `value`.
inline unsigned equal_lanes(unsigned mask, unsigned value) {
  const unsigned* values = exchange(mask, value);
  unsigned equal = 0;
  for (unsigned lane = 0; lane < 32; ++lane) equal |= (unsigned)(values[lane] == value) << lane;
  return equal & mask;
}

template <class To, class From> To pun(const From& from) {
  To to;
  __builtin_memcpy(&to, &from, sizeof(to));
  return to;
}

template <class... Params> struct Call {
  template <int... K> static void with(void (*kernel)(Params...), const unsigned long long* words) {
    if constexpr (sizeof...(K) == sizeof...(Params)) {
      kernel(pun<Params>(words[K])...);
    } else {
      with<K..., sizeof...(K)>(kernel, words);
    }
  }
};

template <class... Params>
void run(void (*kernel)(Params...), const Thread* thread, const unsigned long long* words) {
  self = thread;
  Call<Params...>::with(kernel, words);
}

template <class... Params> constexpr unsigned arity(void (*)(Params...)) {
  return sizeof...(Params);
}

template <class T> T least(T a, T b) {
  return a != a ? b : b != b ? a : a < b || (a == b && __builtin_signbit(a)) ? a : b;
}

template <class T> T reverse(T bits) {
  T reversed = 0;
  for (unsigned k = 0; k < 8 * sizeof(T); ++k) reversed = reversed << 1 | (bits >> k & 1);
  return reversed;
}
}  // namespace emulated

#define threadIdx (emulated::self->thread)
#define blockIdx (emulated::self->block)
#define gridDim (emulated::self->blocks)

struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };

inline void __syncthreads() {
  const emulated::Thread* me = emulated::self;
  me->barrier(me->fiber);
  emulated::self = me;
}

inline unsigned __syncthreads_count(bool vote) {
  static thread_local unsigned votes;
  votes += vote;
  __syncthreads();
  const unsigned all = votes;
  __syncthreads();
  votes = 0;
  __syncthreads();
  return all;
}

inline void __threadfence() {}
// Here a graph's condition is the address of its value.
extern "C" void cudaGraphSetConditional(unsigned long long condition, unsigned value) {
  *(unsigned*)condition = value;
}

// Kernels sleep only in spin loops. Blocks run one at a time and fibers are never preempted, so
// outside a cooperative launch such a loop could never end, and is reported as a deadlock.
inline void __nanosleep(unsigned) {
  const emulated::Thread* me = emulated::self;
  me->stall(me->fiber);
  emulated::self = me;
}

inline void __syncwarp() { emulated::exchange(~0u, 0); }

inline unsigned __shfl_sync(unsigned mask, unsigned value, unsigned source, unsigned width) {
  return emulated::exchange(mask, value)[threadIdx.x % 32 / width * width + source % width];
}

inline unsigned __ballot_sync(unsigned mask, bool vote) {
  const unsigned alike = emulated::equal_lanes(mask, vote);
  return vote ? alike : mask & ~alike;
}

inline unsigned __match_any_sync(unsigned mask, unsigned long long value) {
  const unsigned low = emulated::equal_lanes(mask, value);
  return low & emulated::equal_lanes(mask, value >> 32);
}

template <class T> T __ldg(const T* from) { return *from; }
template <class T> void __stwb(T* to, T value) { *to = value; }

// These serve shared memory too, so their callers check the addresses of global memory.
template <class T> T atomicCAS(T* at, T expected, T value) {
  const T old = *at;
  if (old == expected) *at = value;
  return old;
}

#define ATOMIC(name, next) \
  template <class T> T name(T* at, T x) { const T old = *at; *at = next; return old; }
ATOMIC(atomicAdd, old + x) ATOMIC(atomicExch, x)
ATOMIC(atomicMin, old < x ? old : x) ATOMIC(atomicMax, old < x ? x : old)
ATOMIC(atomicAnd, old & x) ATOMIC(atomicOr, old | x) ATOMIC(atomicXor, old ^ x)

inline unsigned atomicInc(unsigned* at, unsigned most) {
  TOUCH(at);
  const unsigned old = *at;
  *at = old >= most ? 0 : old + 1;
  return old;
}

inline float __uint_as_float(unsigned bits) { return emulated::pun<float>(bits); }
inline double __longlong_as_double(long long bits) { return emulated::pun<double>(bits); }
inline unsigned __float_as_uint(float x) { return emulated::pun<unsigned>(x); }
inline long long __double_as_longlong(double x) { return emulated::pun<long long>(x); }

inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) {
  return ((unsigned long long)high << 32 | low) >> by % 32;
}
inline int __float2int_rz(float x) {
  return x >= 0x1p31f ? 0x7fffffff : x > -0x1p31f ? (int)x : x == x ? -0x7fffffff - 1 : 0;
}
inline unsigned __float2uint_rz(float x) { return x >= 0x1p32f ? ~0u : x > 0 ? (unsigned)x : 0; }

inline int __ffs(unsigned x) { return __builtin_ffs(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __brev(unsigned x) { return emulated::reverse(x); }
inline unsigned long long __brevll(unsigned long long x) { return emulated::reverse(x); }
inline long long __mul64hi(long long a, long long b) { return (__int128)a * b >> 64; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}

// The C library's maths, declared here because its header would take longer than any kernel.
#define UNARY(name) extern "C" float name##f(float); extern "C" double name(double);
#define BINARY(name) extern "C" float name##f(float, float); extern "C" double name(double, double);
UNARY(fabs) UNARY(sqrt) UNARY(cbrt) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(round) UNARY(rint)
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p) UNARY(erf)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
BINARY(fmod) BINARY(pow) BINARY(hypot) BINARY(atan2) BINARY(copysign)
extern "C" float fmaf(float, float, float);
extern "C" double fma(double, double, double);

#define rsqrtf(x) ((float)(1 / sqrt(x)))
#define rsqrt(x) (1 / sqrt(x))
#define fminf(a, b) emulated::least(a, b)
#define fmin(a, b) emulated::least(a, b)
#define fmaxf(a, b) (-emulated::least(-(a), -(b)))
#define fmax(a, b) (-emulated::least(-(a), -(b)))
