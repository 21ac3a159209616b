//! Reading a computation that has not been run.

use accel::*;

fn main() {
    let xs = fill([4], 1.0f32);
    xs.to_vec().unwrap();
    xs.sum().item().unwrap();
    for _ in xs {}
}
