//! A `usize` meets an index.

use accel::*;

fn main() {
    let width: usize = 4;
    generate([2, width], |[i, j]| i * width + j);
}
