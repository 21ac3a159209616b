// What a tiled contraction needs besides its scalar code: the shape of a block of outputs that
// stays in registers, and the reduction stack of reduction_stack.h for a whole tile at a time.

// A block is ROWS indices of the left side by two vectors of the right side.
#define COLUMNS (2 * VECTOR_BYTES / WIDEST)

// A loop that was unrolled first would no longer be vectorised.
#define VECTORISED INDEPENDENT _Pragma("GCC unroll 1")
#define UNROLLED _Pragma("GCC unroll 8")

// Where a packed operand lies: in panels of `width` indices, each of which is ordered by step.
HELPER u64 packed_at(u64 index, u64 step, u64 width) {
  return (index / width * DEPTH + step) * width + index % width;
}

// Combines each of `count` elements of `earlier` into the element of `later` at the same position.
HELPER void combine_tile(const Env* env, const Element* earlier, Element* later, u64 count) {
  INDEPENDENT for (u64 k = 0; k < count; ++k) later[k] = combine(env, earlier[k], later[k]);
}

// Pushes `totals`, which holds leaf number `leaf`, onto the stack.
HELPER void push_tile(const Env* env, Element* stack, u64 leaf, Element* totals, u64 count) {
  for (; leaf % 2; leaf /= 2, stack += count) combine_tile(env, stack, totals, count);
  __builtin_memcpy(stack, totals, count * sizeof(Element));
}

// Folds the stack into `totals`, which holds the last leaf, number `leaf`.
HELPER void fold_tile(const Env* env, const Element* stack, u64 leaf, Element* totals, u64 count) {
  for (; leaf > 0; leaf /= 2, stack += count) {
    if (leaf % 2) combine_tile(env, stack, totals, count);
  }
}
