// Non-temporal stores with software write combining.
//
// These stores bypass the caches, which saves reading each cache line before it is overwritten.
// Only whole lines may be written that way, so a `Stream` buffers adjacent batches until they fill
// some.

typedef i64 CacheLine __attribute__((vector_size(64)));
typedef i64 HalfLine __attribute__((vector_size(32)));
typedef i64 QuarterLine __attribute__((vector_size(16)));

typedef struct {
  // A buffer with room for one batch and two cache lines.
  char* bytes;
  // The destination of `bytes`, which is the start of a cache line.
  char* line;
  // The bytes from `skipped` up to `held` have yet to be written.
  u64 skipped, held;
} Stream;

HELPER void stream_cache_line(char* to, const char* from) {
#if defined(__clang__)
  __builtin_nontemporal_store(*(const CacheLine*)from, (CacheLine*)to);
#elif defined(__AVX512F__)
  __builtin_ia32_movntdq512((CacheLine*)to, *(const CacheLine*)from);
#elif defined(__AVX__)
  for (int k = 0; k < 2; ++k) __builtin_ia32_movntdq256((HalfLine*)to + k, ((const HalfLine*)from)[k]);
#else
  for (int k = 0; k < 4; ++k) __builtin_ia32_movntdq((QuarterLine*)to + k, ((const QuarterLine*)from)[k]);
#endif
}

HELPER void stream_flush(Stream* stream) {
  const u64 from = stream->skipped;
  if (stream->held > from) __builtin_memcpy(stream->line + from, stream->bytes + from, stream->held - from);
}

// Returns the place in the buffer for a batch whose destination is `to`.
HELPER void* stream_reserve(Stream* stream, void* to) {
  if ((u64)to != (u64)stream->line + stream->held) {
    stream_flush(stream);
    stream->skipped = stream->held = (u64)to % 64;
    stream->line = (char*)to - stream->held;
  }
  return stream->bytes + stream->held;
}

HELPER void stream_commit(Stream* stream, u64 bytes) {
  const u64 skipped = stream->skipped, held = stream->held + bytes, whole = held / 64 * 64;
  stream->held = held - whole;
  if (whole == 0) return;
  if (skipped > 0) __builtin_memcpy(stream->line + skipped, stream->bytes + skipped, 64 - skipped);
  for (u64 at = skipped > 0 ? 64 : 0; at < whole; at += 64) stream_cache_line(stream->line + at, stream->bytes + at);
  __builtin_memcpy(stream->bytes, stream->bytes + whole, 64);
  stream->line += whole;
  stream->skipped = 0;
}

// How many of the `count` elements at `to` precede the next cache line, or all if `to` is aligned.
#define peel_count(to, count) ((u64)(to) % 64 == 0 ? count : umin(count, (-(u64)(to) % 64 - 1) / sizeof *(to) + 1))

// Writes a fixed batch. Whole, aligned cache lines bypass the buffer.
HELPER void stream_write(Stream* stream, void* to, const void* from, u64 bytes) {
  if (__builtin_expect((u64)to % 64 == 0 && bytes % 64 == 0, 1)) {
#pragma GCC unroll 8
    for (u64 at = 0; at < bytes; at += 64) stream_cache_line((char*)to + at, (const char*)from + at);
  } else {
    __builtin_memcpy(stream_reserve(stream, to), from, bytes);
    stream_commit(stream, bytes);
  }
}

// The store fence makes all of the stream visible to threads that later synchronise with this one.
HELPER void stream_finish(Stream* stream) {
  stream_flush(stream);
  __builtin_ia32_sfence();
}
