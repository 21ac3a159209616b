// Records a value for `dbg!`, in the log that follows the 17 words of the failure record. `Samples` in
// accel-runtime describes the log.

template <class... Operands> HELPER void sample(Failure failure, u64 check, Operands... operands) {
  u64* slot = failure.record + 17 + (u32)check * 129;
  TOUCH(slot);
  if (*(volatile u64*)slot > 8) return;
  const u64 number = atomicAdd(slot, 1ull);
  if (number >= 8) return;
  slot += number * 16;
  (store(++slot, (u64)operands), ...);
}
