//! `f32` meets `f64`.

use accel::*;

fn main() {
    let xs = fill([4], 1.0f32);
    let ys = fill([4], 1.0f64);
    zip_with(|x, y| x + y, &xs, &ys);
    let _ = xs + ys;
}
