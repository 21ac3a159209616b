//! An index with too few coordinates.

use accel::*;

fn main() {
    let m = fill([2, 3], 1.0f32);
    generate([2], |[i]| m.at([i]));
    generate([2], |[i]| m.sum().at(i));
    generate([2, 3], |[i]| i);
}
