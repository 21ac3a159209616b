// Asks for memory before a piece reads it. No address here is ever followed, so any will do.

HELPER void look_at(u64 from, u64 bytes) {
  for (u64 at = 0; at < bytes; at += 64) __builtin_prefetch((const char*)from + at, 0, 2);
}

// For what lies a page after a piece. A core's own prefetching stops while it does other work.
HELPER void look_ahead(const void* from, u64 bytes) { look_at((u64)from + 4096, bytes); }

// For the 256 bytes that stand in for those at `address`.
#ifdef __SSE4A__
// AMD's cores are quickest in order.
HELPER void look_round(u64 address, u64 pages) {
#pragma GCC unroll 4
  for (int line = 0; line < 4; ++line) __builtin_prefetch((const char*)address + 2048 + 64 * line, 0, 2);
}
#else
// Intel's fetch only so many lines of one page at a time, so adjacent addresses go round the next run
// of `pages`, which is a power of two.
HELPER void look_round(u64 address, u64 pages) {
  const u64 run = 4096 * pages, within = address % run;
  const u64 to = address - within + run + within / 256 % pages * 4096 + within / 256 / pages * 256;
#pragma GCC unroll 4
  for (int line = 0; line < 4; ++line) __builtin_prefetch((const char*)to + 64 * line);
}
#endif

// For a piece of a column that no cache holds, unless its lanes skip lines or are too many.
HELPER void look_far(u64 from, u64 stride, u64 count, u64 pages) {
  const u64 bytes = stride * count;
  if (stride > 128 || bytes > 8192) return;
  if (__builtin_constant_p(bytes) && bytes % 256 == 0) {
    for (u64 at = 0; at < bytes; at += 256) look_round(from + at, pages);
  } else {
    for (u64 at = -from % 256; at < bytes; at += 256) look_round(from + at, pages);
  }
}
