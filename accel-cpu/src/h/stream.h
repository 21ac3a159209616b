// Writes past the caches, which saves reading each line before it is overwritten. Only whole lines
// may go that way, so a stream gathers adjacent pieces until it has some.

typedef i64 Line __attribute__((vector_size(64)));
typedef i64 Half __attribute__((vector_size(32)));
typedef i64 Quarter __attribute__((vector_size(16)));

typedef struct {
  // Room for one piece and two lines.
  char* bytes;
  // Where those belong: the start of a line.
  char* line;
  // The bytes from the first of these to the second are still to be written.
  u64 skipped, held;
} Stream;

HELPER void write_line(char* to, const char* from) {
#if defined(__clang__)
  __builtin_nontemporal_store(*(const Line*)from, (Line*)to);
#elif defined(__AVX512F__)
  __builtin_ia32_movntdq512((Line*)to, *(const Line*)from);
#elif defined(__AVX__)
  for (int k = 0; k < 2; ++k) __builtin_ia32_movntdq256((Half*)to + k, ((const Half*)from)[k]);
#else
  for (int k = 0; k < 4; ++k) __builtin_ia32_movntdq((Quarter*)to + k, ((const Quarter*)from)[k]);
#endif
}

HELPER void drain(Stream* stream) {
  const u64 from = stream->skipped;
  if (stream->held > from) __builtin_memcpy(stream->line + from, stream->bytes + from, stream->held - from);
}

// Where to put the piece that belongs at `to`.
HELPER void* begin_piece(Stream* stream, void* to) {
  if ((u64)to != (u64)stream->line + stream->held) {
    drain(stream);
    stream->skipped = stream->held = (u64)to % 64;
    stream->line = (char*)to - stream->held;
  }
  return stream->bytes + stream->held;
}

HELPER void end_piece(Stream* stream, u64 bytes) {
  const u64 skipped = stream->skipped, held = stream->held + bytes, whole = held / 64 * 64;
  stream->held = held - whole;
  if (whole == 0) return;
  if (skipped > 0) __builtin_memcpy(stream->line + skipped, stream->bytes + skipped, 64 - skipped);
  for (u64 at = skipped > 0 ? 64 : 0; at < whole; at += 64) write_line(stream->line + at, stream->bytes + at);
  __builtin_memcpy(stream->bytes, stream->bytes + whole, 64);
  stream->line += whole;
  stream->skipped = 0;
}

// Of `count` elements at `to`, those before the next line, or all if it starts one.
#define to_line(to, count) ((u64)(to) % 64 == 0 ? count : least(count, (-(u64)(to) % 64 - 1) / sizeof *(to) + 1))

// Whole lines need not be gathered.
HELPER void put_group(Stream* stream, void* to, const void* from, u64 bytes) {
  if (__builtin_expect((u64)to % 64 == 0 && bytes % 64 == 0, 1)) {
#pragma GCC unroll 8
    for (u64 at = 0; at < bytes; at += 64) write_line((char*)to + at, (const char*)from + at);
  } else {
    __builtin_memcpy(begin_piece(stream, to), from, bytes);
    end_piece(stream, bytes);
  }
}

// Other threads see all of it once they have heard from this one.
HELPER void end_stream(Stream* stream) {
  drain(stream);
  __builtin_ia32_sfence();
}
