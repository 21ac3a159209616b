//! Scalar code that builds an array.

use accel::*;

fn main() {
    let m = fill([2, 3], 1.0f32);
    generate([2], |[_]| m.sum());
    generate([2], |[i]| m.index_axis(0, i).sum().the());
}
