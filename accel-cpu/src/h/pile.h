// Folds a sequence of parts as a balanced tree, in order. After `count` parts, the pile holds a run
// of 2^k of them for each bit k of the count. Its levels lie `stride` apart.
//
// A stretch whose length is a power of two is a node of that tree, so it may be folded elsewhere
// and piled as one: the bits of the result stay the same.

HELPER void pile(const Env* env, Part* runs, u64 stride, u64 count, Part part) {
  for (; count % 2; count /= 2, runs += stride) part = combine(env, *runs, part);
  *runs = part;
}

// The fold of the pile and one part more.
HELPER Part close_pile(const Env* env, const Part* runs, u64 stride, u64 count, Part last) {
  for (; count > 0; count /= 2, runs += stride) {
    if (count % 2) last = combine(env, *runs, last);
  }
  return last;
}
