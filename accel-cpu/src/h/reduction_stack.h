// Pairwise (cascade) reduction with a stack that works like a binary counter.
//
// It folds a sequence of elements as a balanced tree, preserving their order. After `count`
// elements, level k of the stack holds the fold of 2^k elements if bit k of `count` is set. The
// levels lie `stride` apart.
//
// An aligned range whose length is a power of two is a node of that tree. It can be folded
// elsewhere and pushed as one element without changing any bit of the result.

HELPER void stack_push(const Env* env, Element* stack, u64 stride, u64 count, Element element) {
  for (; count % 2; count /= 2, stack += stride) element = combine(env, *stack, element);
  *stack = element;
}

// Returns the fold of the stack followed by `last`.
HELPER Element stack_fold(const Env* env, const Element* stack, u64 stride, u64 count, Element last) {
  for (; count > 0; count /= 2, stack += stride) {
    if (count % 2) last = combine(env, *stack, last);
  }
  return last;
}
