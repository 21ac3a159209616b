//! A `Vec` where an array is needed.

use accel::*;

fn main() {
    sum(vec![1.0f32, 2.0]);
}
