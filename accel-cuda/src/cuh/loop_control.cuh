// Device-side loop control for a CUDA graph with a conditional while node.
//
// Unlike the usual use of such a node, the graph's body holds many iterations of the loop. The loop
// can still end after any of them, because every kernel first tests `is_halted`.

// The state of the loop. The host writes and reads the same layout. Outside such a graph, kernels
// get a null pointer instead.
struct LoopControl {
  i64 iteration, end;
  // `is_over` says that the loop's test was false, and `is_halted` that the loop has ended for any
  // reason.
  i64 is_over, is_halted;
};

HELPER bool is_halted(const LoopControl* control) {
  return control != nullptr && load(&control->is_halted) != 0;
}

HELPER void halt(LoopControl* control) {
  if (control != nullptr) store(&control->is_halted, 1ll);
}

// Counts `iterations` more iterations, and halts the loop if it has ended. One thread calls this
// after all their work. `test` and `failure` may be null.
HELPER void end_iterations(LoopControl* control, i64 iterations, const u8* test, const u64* failure) {
  const i64 iteration = control->iteration + iterations;
  const bool is_over = test != nullptr && load(test) == 0;
  const bool has_failed = failure != nullptr && *(const volatile u64*)failure != 0;
  control->iteration = iteration;
  control->is_over = is_over;
  if (iteration >= control->end || is_over || has_failed) halt(control);
}
