// Software prefetching. No address here is dereferenced, so addresses may be out of bounds.

HELPER void prefetch_range(u64 from, u64 bytes) {
  for (u64 at = 0; at < bytes; at += 64) __builtin_prefetch((const char*)from + at, 0, 2);
}

// Prefetches the memory one page after a batch. The hardware prefetcher stops while the core does
// other work.
HELPER void prefetch_next_page(const void* from, u64 bytes) { prefetch_range((u64)from + 4096, bytes); }

// Prefetches 256 bytes ahead of `address`. Successive calls together cover all of the memory ahead.
#ifdef __SSE4A__
// AMD's cores are fastest when memory is prefetched in order.
HELPER void prefetch_256_bytes(u64 address, u64 pages) {
#pragma GCC unroll 4
  for (int line = 0; line < 4; ++line) __builtin_prefetch((const char*)address + 2048 + 64 * line, 0, 2);
}
#else
// Intel's cores keep only a few lines of each page in flight, so successive addresses go
// round-robin over the next run of `pages` pages. `pages` must be a power of two.
HELPER void prefetch_256_bytes(u64 address, u64 pages) {
  const u64 run = 4096 * pages, within = address % run;
  const u64 to = address - within + run + within / 256 % pages * 4096 + within / 256 / pages * 256;
#pragma GCC unroll 4
  for (int line = 0; line < 4; ++line) __builtin_prefetch((const char*)to + 64 * line);
}
#endif

// Prefetches ahead of a batch of a column that is too large for the caches. Does nothing if the
// lanes skip cache lines or span too much memory.
HELPER void prefetch_far(u64 from, u64 stride, u64 count, u64 pages) {
  const u64 bytes = stride * count;
  if (stride > 128 || bytes > 8192) return;
  if (__builtin_constant_p(bytes) && bytes % 256 == 0) {
    for (u64 at = 0; at < bytes; at += 256) prefetch_256_bytes(from + at, pages);
  } else {
    for (u64 at = -from % 256; at < bytes; at += 256) prefetch_256_bytes(from + at, pages);
  }
}
