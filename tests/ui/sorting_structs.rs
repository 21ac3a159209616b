//! Sorting elements that have no order.

use accel::*;

#[derive(Clone, Copy, Elt)]
struct Point {
    x: f32,
}

fn main() {
    fill([4], Point { x: 1.0 }).sort();
}
