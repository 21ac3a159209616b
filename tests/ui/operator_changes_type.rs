//! An operator that does not give the element type.

use accel::*;

fn main() {
    let xs = fill([4], 1.0f32);
    xs.fold(|a, b| a.lt(b), 0.0);
}
