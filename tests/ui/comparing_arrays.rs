//! `>` on whole arrays.

use accel::*;

fn main() {
    let xs = fill([4], 1.0f32);
    let _ = xs > 0.0;
}
