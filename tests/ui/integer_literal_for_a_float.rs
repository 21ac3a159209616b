//! An integer constant meets a float.

use accel::*;

fn main() {
    let xs = fill([4], 1.0f32);
    xs.map(|x| x * 2);
    xs.fold(|a, b| a + b, 0);
}
