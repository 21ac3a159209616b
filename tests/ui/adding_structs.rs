//! An operator on arrays of structs.

use accel::*;

#[derive(Clone, Copy, Elt)]
struct Point {
    x: f32,
}

fn main() {
    let points = unit(Point { x: 1.0 });
    let _ = &points + &points;
}
