//! An `Exp` that leaves its thread.

use accel::*;

// Not `std::thread::spawn`, whose source rustc quotes only where it is installed.
fn spawn<R>(_: impl FnOnce() -> R + Send) {}

fn main() {
    iota(4).map(|i| {
        spawn(move || i + 1);
        i
    });
}
