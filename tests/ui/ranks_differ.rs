//! A matrix meets a vector.

use accel::*;

fn main() {
    let m = fill([2, 3], 1.0f32);
    let _ = &m - m.sum();
    concat(0, &m, fill([3], 0.0f32));
}
