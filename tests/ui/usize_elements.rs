//! An array of `usize`.

use accel::*;

fn main() {
    let _ = Vector::from(vec![1usize, 2]);
    fill([2], 1usize);
}
