// What lets a graph hold many rounds of a loop, and the loop end after any of them.

// The host lays this out too. Outside such a graph, kernels get a null pointer to it.
struct Control {
  i64 round, end;
  // Whether a test was false, and whether the loop has ended for any reason.
  i64 is_over, is_halted;
};

HELPER bool is_halted(const Control* control) {
  return control != nullptr && load(&control->is_halted) != 0;
}

HELPER void halt(Control* control) {
  if (control != nullptr) store(&control->is_halted, 1ll);
}

// One thread calls this after all the work of some rounds. `test` and `failure` may be null.
HELPER void end_rounds(Control* control, i64 rounds, const u8* test, const u64* failure) {
  const i64 round = control->round + rounds;
  const bool is_over = test != nullptr && load(test) == 0;
  const bool has_failed = failure != nullptr && *(const volatile u64*)failure != 0;
  control->round = round;
  control->is_over = is_over;
  if (round >= control->end || is_over || has_failed) halt(control);
}
