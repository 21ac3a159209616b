//! A struct without `#[derive(Elt)]`.

use accel::*;

#[derive(Clone, Copy)]
struct Point {
    x: f32,
}

fn main() {
    let _ = Vector::from(vec![Point { x: 1.0 }]);
}
