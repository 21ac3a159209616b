//! A literal on the left of a generic float.

use accel::*;

fn complement<T: Float>(x: Exp<T>) -> Exp<T> {
    1.0 - x
}

fn main() {
    unit(0.5f32).map(complement);
}
