//! A histogram of floats.

use accel::*;

fn main() {
    let xs = fill([4], 1.0f32);
    xs.histogram(10);
}
