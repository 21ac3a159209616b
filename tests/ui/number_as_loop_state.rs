//! A plain number in the state of an array loop.

use accel::*;

fn main() {
    let xs = fill([4], 1.0f32);
    afor(3, |_, state| state, (xs, 0i32));
}
